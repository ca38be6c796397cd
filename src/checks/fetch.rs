//! Fetches missing dependencies, since checks have no network. Nothing that the project supplies runs while it is on.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use dashmap::DashMap;

use super::run::is_offline;
use super::{Litter, detect, python};
use crate::protocol::clip;
use crate::safety::{Job, Sandbox};

const TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Package managers retry for a long time when offline, so after that they are left alone for this long.
const OFFLINE_PAUSE: Duration = Duration::from_secs(5 * 60);
/// When each ecosystem of each project last found no network.
static OFFLINE: LazyLock<DashMap<(PathBuf, &str), Instant>> = LazyLock::new(DashMap::new);

/// How one ecosystem's dependencies arrive, as shell scripts that find their arguments in `"$@"`.
struct Plan {
    ecosystem: &'static str,
    arguments: Vec<String>,
    /// Offline: succeeds if nothing is missing.
    probe: &'static str,
    /// The only step with the network.
    download: &'static str,
    /// Offline: whatever must run the project's own programs.
    install: Option<&'static str>,
}

const PLANS: [fn(&Path) -> Option<Plan>; 4] = [cargo, go, node, pip];

fn cargo(root: &Path) -> Option<Plan> {
    root.join("Cargo.toml").is_file().then_some(Plan {
        ecosystem: "Rust",
        arguments: Vec::new(),
        probe: "cargo tree --offline --workspace",
        // Cargo and rustup read their settings from the current folder, and the project's can name programs.
        download: r#"manifest="$PWD/Cargo.toml"; cd / && cargo fetch --manifest-path "$manifest""#,
        install: None,
    })
}

fn go(root: &Path) -> Option<Plan> {
    (detect::read(&root.join("go.mod")).contains("require") && !root.join("vendor").is_dir()).then_some(Plan {
        ecosystem: "Go",
        arguments: Vec::new(),
        probe: "GOPROXY=off go list -deps -test ./...",
        download: "go mod download",
        install: None,
    })
}

fn node(root: &Path) -> Option<Plan> {
    let package = detect::package(root);
    let tables = ["dependencies", "devDependencies"].into_iter().filter_map(|table| package[table].as_object());
    let mut arguments: Vec<_> = tables.flat_map(|table| table.keys().cloned()).collect();
    arguments.extend(package.get("workspaces").map(|_| ".".into()));
    // A project's `.npmrc` can name the git and the shell to use, and dependencies on git run their build scripts.
    let download = match detect::node_manager(root) {
        "pnpm" => {
            "pnpm install --frozen-lockfile --ignore-scripts --ignore-pnpmfile --config.git=/usr/bin/false \
             --config.manage-package-manager-versions=false"
        }
        "yarn" if root.join(".yarnrc.yml").exists() => "echo 'Yarn would run the plugins in .yarnrc.yml'; false",
        "yarn" => "YARN_IGNORE_PATH=1 yarn install --frozen-lockfile --ignore-scripts --no-default-rc",
        _ => {
            "npm install --no-save --no-audit --no-fund --ignore-scripts --git=/usr/bin/false --script-shell=/usr/bin/true"
        }
    };
    // As Node does, this looks in the folders above too, where a workspace keeps what its members need.
    let probe = r#"has() { [ -e "$2/.pnp.cjs" ] || [ -e "$2/node_modules/$1" ] || { [ -n "$2" ] && has "$1" "${2%/*}"; }; }
        for name; do has "$name" "$PWD" || exit 1; done"#;
    (!arguments.is_empty()).then_some(Plan { ecosystem: "Node", arguments, probe, download, install: None })
}

/// The machine's pip downloads wheels, because the environment's interpreter loads whatever the project put there.
fn pip(root: &Path) -> Option<Plan> {
    let mut arguments = python::requirements(root);
    if arguments.is_empty() {
        return None;
    }
    arguments.insert(0, python::venv(root).unwrap_or(".venv").into());
    Some(Plan {
        ecosystem: "Python",
        arguments,
        probe: r#"PATH="$PWD/$1/bin:$PATH"; shift; python3 -B -c '
import importlib.metadata, re, sys
for line in sys.argv[1:]:
    if ";" not in line: importlib.metadata.version(re.match(r"[\w.-]+", line)[0])' "$@""#,
        download: r#"venv="$PWD/$1"; shift; cd / || exit
            [ -e "$venv/bin/python" ] || python3 -I -m venv --without-pip --system-site-packages "$venv" || exit
            version=$(sed -n 's/^version[_a-z]* *= *\([0-9]*\.[0-9]*\).*/\1/p' "$venv/pyvenv.cfg" | head -n 1)
            python3 -I -m pip download -q --only-binary :all: ${version:+--python-version "$version"} \
                -d "$venv/.wheels" -- "$@""#,
        install: Some(
            r#"venv="$PWD/$1"; shift; trap 'rm -rf "$venv/.wheels"' EXIT; cd / &&
            python3 -I -m pip --python "$venv/bin/python" install -q --no-index --find-links "$venv/.wheels" -- "$@""#,
        ),
    })
}

/// Whether a change to `path` can change what [`fetch`] must get.
pub fn is_manifest(path: &str) -> bool {
    re!(r"(?x) (^|/) (Cargo\.(toml|lock) | go\.(mod|sum) | package(-lock)?\.json | pnpm-lock\.yaml | yarn\.lock
        | pyproject\.toml | [^/]*requirements[^/]*\.txt | \.npmrc | \.yarnrc(\.yml)? | \.cargo/config(\.toml)?) $")
    .is_match(path)
}

/// Gets the dependencies that the project at `root` lacks. Returns a warning for each ecosystem that failed.
pub async fn fetch(sandbox: &Sandbox, root: &Path) -> Vec<String> {
    let key = |plan: &Plan| (sandbox.visible_root().to_owned(), plan.ecosystem);
    let is_due = |plan: &Plan| OFFLINE.get(&key(plan)).is_none_or(|since| since.elapsed() > OFFLINE_PAUSE);
    let plans: Vec<_> = PLANS.iter().filter_map(|plan| plan(root)).filter(is_due).collect();
    let (_litter, mut warnings) = (Litter::of_check(sandbox.root(), ""), Vec::new());
    for plan in plans {
        if let Err(error) = plan.follow(sandbox).await {
            if is_offline(&error.to_string()) {
                OFFLINE.insert(key(&plan), Instant::now());
            }
            let advice = "install them yourself, or the checks may fail";
            warnings.push(format!("the {} dependencies could not be fetched; {advice}:\n{error:#}", plan.ecosystem));
        }
    }
    warnings
}

impl Plan {
    async fn follow(&self, sandbox: &Sandbox) -> anyhow::Result<()> {
        let arguments = shlex::try_join(self.arguments.iter().map(String::as_str))?;
        let step = async |script: &str, network| {
            let command = &format!("set -- {arguments}\n{script}");
            let env =
                &[("CI", "true"), ("NO_COLOR", "1"), ("COREPACK_ENABLE_PROJECT_SPEC", "0"), ("COREPACK_ENV_FILE", "0")];
            let output =
                sandbox.run(Job { command, timeout: TIMEOUT, network, read_only: false, keep: 4096, env }).await?;
            anyhow::ensure!(output.ok(), clip(output.text.trim(), 600));
            Ok(())
        };
        if step(self.probe, false).await.is_err() {
            step(self.download, true).await?;
            // pyenv fails a finished install when it cannot update its shims, so the probe has the last word.
            if let Some(install) = self.install
                && let Err(error) = step(install, false).await
            {
                step(self.probe, false).await.map_err(|_| error)?;
            }
        }
        Ok(())
    }
}
