//! The `foxden` program.

fn main() -> std::process::ExitCode {
    foxden::cli::main()
}
