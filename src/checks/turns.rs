//! Lets only as many builds run at once as there are cores. Other commands never wait.

use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::Semaphore;

/// Programs that keep a core busy, or all of them.
const BUILDERS: &str = "bazel bun cabal cargo cmake ctest dotnet go gradle gradlew jest make meson mix mvn mvnw ninja \
    npm npx pnpm pytest sbt stack swift tox tsc vitest yarn zig";
/// Words that may come before a command's program.
const LEADERS: &str = "! -m do else env exec if nice python python3 run then time timeout uv";
/// After this long a build gives up its turn and runs on, since it may be a server or be waiting for another.
const TURN: Duration = Duration::from_secs(120);

static TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(0, usize::from).max(2)));

/// Does the `work` of running `command`, after waiting for a turn if that is a build.
pub async fn in_turn<T>(command: &str, work: impl Future<Output = T>) -> T {
    share(&TURNS, command, work).await
}

async fn share<T>(turns: &Semaphore, command: &str, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if is_build(command) {
        let _turn = turns.acquire().await;
        if let Ok(done) = tokio::time::timeout(TURN, &mut work).await {
            return done;
        }
    }
    work.await
}

pub fn is_build(command: &str) -> bool {
    let among = |list: &str, word: &str| list.split_whitespace().any(|known| known == word);
    command.split([';', '&', '|', '(', '\n']).any(|part| {
        let words = part.split_whitespace().filter(|word| !word.contains('=') && !word.starts_with(char::is_numeric));
        let mut names = words.filter_map(|word| word.rsplit('/').next());
        names.find(|name| !among(LEADERS, name)).is_some_and(|name| among(BUILDERS, name))
    })
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    /// The virtual seconds that six such commands of `secs` each take on two cores.
    async fn six(command: &str, secs: u64) -> u64 {
        let (turns, start) = (Semaphore::new(2), Instant::now());
        let run = |_| share(&turns, command, async { sleep(Duration::from_secs(secs)).await });
        futures_util::future::join_all((0..6).map(run)).await;
        start.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn builds_take_turns_and_other_commands_do_not() {
        for build in ["cargo test", "cd a && CC=/bin/cc timeout 60 make", "python3 -m pytest -q", "./gradlew check"] {
            assert_eq!(six(build, 10).await, 30, "{build}");
        }
        for other in ["sleep 10", "grep -r cargo .", "python3 make.py", ""] {
            assert_eq!(six(other, 10).await, 10, "{other}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_build_that_runs_on_does_not_hold_up_the_others() {
        assert_eq!(six("npm start", 10_000).await, 10_000 + 2 * TURN.as_secs());
    }
}
