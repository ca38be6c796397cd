//! `foxden analyze`: what the index knows about a folder or a file.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use crate::code::Index;
use crate::config::Project;
use crate::safety::{Access, Guard, Masker};
use crate::supervise::blocking;
use crate::ui::Output;

const TODOS: usize = 10;
const MAP_BYTES: usize = 2500;

pub fn analyze(mut project: Project, path: &Path, output: Output) -> Result<()> {
    let place = project.root.join(path).canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
    if !place.starts_with(&project.root) {
        let folder = place.ancestors().find(|it| it.is_dir()).unwrap_or(&place);
        project = Project::load(folder, project.dirs, None, Default::default())?;
    }
    let guard = Guard::of(&project)?;
    let (scope, masker) = (guard.resolve(&place.to_string_lossy(), Access::Read)?, Masker::of(&project, Some(&guard)));
    let (scope, mut index) = (scope.relative(), Index::open(guard, &project.state())?);
    blocking(|| index.refresh())?;
    let (survey, map) = (index.survey(scope)?, index.map("", scope, MAP_BYTES)?);
    let todos = Vec::from_iter(index.todos(scope, usize::MAX)?.iter().map(ToString::to_string));

    let mut text = survey.to_string();
    let notes = (format!("TODOs: {}", todos.len()), todos[..todos.len().min(TODOS)].join("\n"));
    for (title, body) in [notes, ("What the rest depends on most".into(), map.clone())] {
        text.extend((!body.is_empty()).then(|| format!("\n\n{title}\n  {}", body.replace('\n', "\n  "))));
    }
    let mut row = json!(survey);
    (row["path"], row["todos"], row["map"]) = (scope.into(), todos.into(), map.into());
    output.row(&masker.mask_within(&row)?, &masker.mask(&text))
}
