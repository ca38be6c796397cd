//! The crate as another program uses it.

use foxden::agent::Role;
use foxden::config::{Dirs, Layer, Project};
use foxden::protocol::{Event, Shape};
use foxden::swarm::Launch;
use foxden::tools::{Call, Class, Registered, Tool};
use serde_json::json;

use crate::support::*;

/// Say it louder
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Shout {
    text: String,
}

impl Tool for Shout {
    async fn run(self, _: &mut Call<'_>) -> anyhow::Result<String> {
        Ok(self.text.to_uppercase())
    }
}

#[test]
fn a_swarm_uses_an_added_role_and_tool() {
    let model = Model::new(|request| match (&*request.role, request.step) {
        ("architect", _) => plan(&[json!({"id": "cry", "role": "crier", "goal": "Cry it", "files": ["cry.txt"]})]),
        ("crier", 0) => call("shout", json!({"text": "hear ye"})),
        ("crier", 1) => write("cry.txt", &request.news),
        ("crier", _) => done(),
        _ => approve(),
    });
    let (den, mut flags) = (Den::repo(&[]), Layer::default());
    flags.set("endpoint", model.url.as_str());
    flags.set("mode", "auto-edit");
    let mut launch = Launch::new(Project::load(&den.root, Dirs::under(&den.home), None, flags).unwrap());
    launch.tools.push(Registered::of::<Shout>("shout", Class::Reads));
    launch.roles.push(("crier".into(), Role::new("Makes announcements", "Use shout.")));
    let last = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (mut run, mut last) = (launch.start(Shape::Swarm, "Announce it").await.unwrap(), None);
        while let Some(entry) = run.next().await {
            last = Some(entry);
        }
        last.unwrap()
    });
    assert!(matches!(&last.event, Event::Ended(summary) if summary.verdict.exit_code() == 0), "{last:?}");
    assert_eq!(den.read("cry.txt"), "HEAR YE");
    assert!(model.told("architect").contains("crier: Makes announcements"));
}
