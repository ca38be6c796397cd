//! The import order.

use std::path::Path;

/// From the top down. A module imports only from rows below its own.
const ROWS: &[&[&str]] = &[
    &["cli"],
    &["serve"],
    &["ui", "doctor"],
    &["evolve"],
    &["cluster", "eval", "workflow"],
    &["swarm"],
    &["telemetry"],
    &["agent"],
    &["tools"],
    &["provision"],
    &["pool"],
    &["checks"],
    &["code"],
    &["journal", "llm", "workspace"],
    &["safety", "supervise"],
    &["protocol"],
    &["config"],
];

#[test]
fn a_module_imports_only_from_rows_below_its_own() {
    let row = |module: &str| {
        ROWS.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("{module} has no row"))
    };
    let (src, import) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), regex::Regex::new(r"\bcrate::(\w+|\{)").unwrap());
    let mut imports = 0;
    for file in ignore::Walk::new(&src).flatten().filter(|file| file.depth() > 1 && file.path().is_file()) {
        let module = file.path().strip_prefix(&src).unwrap().iter().next().unwrap().to_str().unwrap();
        let source = std::fs::read_to_string(file.path()).unwrap();
        let code = source.lines().filter(|line| !line.trim_start().starts_with("//") && !line.contains('"'));
        // `available` is the tests' helper in the crate's root, and no module.
        for found in code.flat_map(|line| import.captures_iter(line)).filter(|found| &found[1] != "available") {
            assert!(
                &found[1] == module || row(&found[1]) > row(module),
                "{} imports {}",
                file.path().display(),
                &found[0]
            );
            imports += 1;
        }
    }
    assert!(imports > 100, "the scan found only {imports} imports");
}
