//! Checks what a workflow's steps say of each other, and works out which must wait for which.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::uses::{Use, Uses};
use super::yaml::at;
use crate::config::did_you_mean;
use crate::protocol::flow::{Act, Ending, Step, Vars};

const MAX_NESTING: usize = 16;
/// The most places in which steps may be run, since one step can be listed in several.
const MAX_PLACES: usize = 10_000;

/// A step as it was read.
pub struct Draft {
    pub id: String,
    pub line: usize,
    pub step: Step,
    pub uses: Uses,
}

/// A top step, with all the steps that it runs.
#[derive(Default)]
struct Tree {
    /// Its drafts in the order that they begin, each with the variables of the loops around it.
    places: Vec<(usize, Vec<String>)>,
    reads: BTreeSet<String>,
    writes: BTreeSet<String>,
    /// Whether it can say no to what follows, so that nothing runs beside it.
    is_barrier: bool,
    /// The trees that it waits for.
    after: BTreeSet<usize>,
}

type Steps = BTreeMap<String, Arc<Step>>;

/// Gives the finished steps, and the top ones in an order in which they can run.
pub fn settle(
    mut drafts: Vec<Draft>,
    declared: &[String],
    given: &Vars,
    Uses(results): &Uses,
    source: &str,
) -> Result<(Steps, Vec<String>)> {
    let mut trees = trees(&drafts)?;
    let [mut holders, mut writers] = [(); 2].map(|()| HashMap::<String, BTreeSet<usize>>::new());
    for (number, tree) in trees.iter_mut().enumerate() {
        for Draft { id, step, .. } in tree.places.iter().map(|(draft, _)| &drafts[*draft]) {
            holders.entry(id.clone()).or_default().insert(number);
            tree.writes.extend(step.action.var().into_iter().chain([id]).cloned());
            match &step.action {
                Act::Sub { flow, .. } => tree.writes.extend(flow.outputs.keys().cloned()),
                Act::Pause { secs: None, .. } | Act::Guard { violation: Ending::Blocked, .. } => tree.is_barrier = true,
                _ => {}
            }
        }
        tree.writes.iter().for_each(|name| writers.entry(name.clone()).or_default().extend([number]));
    }
    let inputs: BTreeSet<&String> = declared.iter().chain(given.keys()).collect();
    let is_known = |name: &String| inputs.contains(name) || writers.contains_key(name);
    let unknown = |name: &str, line: usize| {
        let advice = did_you_mean(name, inputs.iter().copied().chain(writers.keys()).map(String::as_str));
        let offset = source.lines().skip(line.saturating_sub(1)).position(|text| text.contains(&format!("{name}}}")));
        at(line + offset.unwrap_or(0), format!("unknown variable `{name}`{advice}"))
    };
    if let Some((_, name, line)) = results.iter().find(|(_, name, _)| !is_known(name)) {
        return Err(unknown(name, *line));
    }
    for (number, Tree { places, reads, after, .. }) in trees.iter_mut().enumerate() {
        for (place, (draft, locals)) in places.iter().enumerate() {
            let mut needs = BTreeMap::<_, Vec<String>>::new();
            for (how, name, line) in drafts[*draft].uses.0.clone() {
                let among = |places: &[(usize, _)]| places.iter().any(|(other, _)| drafts[*other].id == name);
                let runs_it =
                    || drafts.iter().any(|other| other.id == name && other.step.action.members().next().is_some());
                match how {
                    Use::Member => {}
                    Use::ShellsOwn if locals.contains(&name) || is_known(&name) => {
                        let advice = format!("begin the command with `{name}=${{{name}}};`");
                        return Err(at(line, format!("the shell has no variable `{name}` to work on; {advice}")));
                    }
                    Use::ShellsOwn => {}
                    Use::Dependency if holders[&name].contains(&number) => {
                        ensure!(
                            among(&places[..place]),
                            at(line, format!("a cycle: `{name}` cannot end before this step"))
                        );
                        needs.extend((!runs_it()).then(|| (Err(name.clone()), vec![name])));
                    }
                    Use::Ending if holders[&name].contains(&number) => {}
                    Use::Dependency | Use::Ending => {
                        after.extend(&holders[&name]);
                        if how == Use::Dependency {
                            needs.entry(Ok(holders[&name].first())).or_default().push(name);
                        }
                    }
                    _ if locals.contains(&name) => drafts[*draft].step.reads.push(name),
                    _ if is_known(&name) => {
                        // A variable that only later steps set is one to wait for. Otherwise the file's order decides.
                        let first = writers.get(&name).and_then(BTreeSet::first).filter(|_| !inputs.contains(&name));
                        after.extend(first.filter(|first| **first > number || **first == number && places.len() == 1));
                        after.extend(holders.get(&name).into_iter().flatten().filter(|other| **other < number));
                        reads.insert(name.clone());
                        drafts[*draft].step.reads.push(name);
                    }
                    Use::Variable => return Err(unknown(&name, line)),
                    Use::IfKnown => {}
                }
            }
            drafts[*draft].step.needs = needs.into_values().collect();
        }
    }
    let is_used =
        |name: &String| trees.iter().any(|tree| tree.reads.contains(name)) || results.iter().any(|it| it.1 == *name);
    if let Some(name) = given.keys().find(|name| !declared.contains(name) && !is_used(name)) {
        bail!("this workflow has no input `{name}`{}", did_you_mean(name, declared.iter().map(String::as_str)));
    }
    let order = sort(&trees, &drafts)?;
    let ids: Vec<String> = trees.iter().map(|tree| drafts[tree.places[0].0].id.clone()).collect();
    keep_apart(&mut trees, &order);
    for tree in &trees {
        drafts[tree.places[0].0].step.after = tree.after.iter().map(|other| ids[*other].clone()).collect();
    }
    let steps = drafts.into_iter().map(|draft| (draft.id, draft.step.into())).collect();
    Ok((steps, order.into_iter().map(|number| ids[number].clone()).collect()))
}

/// Makes trees that share a variable see it as if they ran one by one. Each waits only for the nearest such.
fn keep_apart(trees: &mut [Tree], order: &[usize]) {
    let (mut writer, mut readers) = (HashMap::<String, usize>::new(), HashMap::<String, Vec<usize>>::new());
    let (mut barrier, mut since_barrier) = (None, Vec::new());
    for &number in order {
        let Tree { reads, writes, is_barrier, after, .. } = &mut trees[number];
        after.extend(reads.union(writes).filter_map(|name| writer.get(name).copied()).chain(barrier));
        after.extend(writes.iter().filter_map(|name| readers.remove(name)).flatten());
        writer.extend(writes.iter().map(|name| (name.clone(), number)));
        reads.iter().for_each(|name| readers.entry(name.clone()).or_default().push(number));
        if *is_barrier {
            after.extend(std::mem::take(&mut since_barrier));
            barrier = Some(number);
        } else {
            since_barrier.push(number);
        }
    }
}

/// Checks the ids, and puts each step under the top steps that run it.
fn trees(drafts: &[Draft]) -> Result<Vec<Tree>> {
    let (mut numbers, mut nested) = (HashMap::new(), BTreeSet::new());
    for (number, Draft { id, line, .. }) in drafts.iter().enumerate() {
        if let Some(first) = numbers.insert(id.as_str(), number) {
            return Err(at(*line, format!("duplicate id `{id}`, which line {} has too", drafts[first].line)));
        }
    }
    for (how, id, line) in drafts.iter().flat_map(|draft| &draft.uses.0) {
        match (how, numbers.get(id.as_str())) {
            (Use::Member, Some(number)) => drop(nested.insert(*number)),
            (Use::Variable | Use::IfKnown | Use::ShellsOwn, _) | (_, Some(_)) => {}
            _ => return Err(at(*line, format!("unknown step `{id}`{}", did_you_mean(id, numbers.keys().copied())))),
        }
    }
    let (mut trees, mut reached, mut count) = (Vec::new(), BTreeSet::new(), 0);
    for top in (0..drafts.len()).filter(|number| !nested.contains(number)) {
        let (mut tree, mut open) = (Tree::default(), vec![(top, Vec::new(), Vec::new())]);
        while let Some((number, mut locals, mut around)) = open.pop() {
            let Draft { id, line, step, .. } = &drafts[number];
            count += 1;
            ensure!(!around.contains(&number), at(*line, format!("recursion: `{id}` would run itself")));
            ensure!(around.len() < MAX_NESTING, at(*line, format!("steps are nested over {MAX_NESTING} deep")));
            ensure!(count <= MAX_PLACES, at(*line, format!("steps are listed in over {MAX_PLACES} places")));
            tree.places.push((number, locals.clone()));
            reached.insert(number);
            around.push(number);
            if let Act::Loop { var, .. } = &step.action {
                locals.push(var.clone());
            }
            let members = step.action.members().map(|id| (numbers[id.as_str()], locals.clone(), around.clone()));
            open.extend(Vec::from_iter(members).into_iter().rev());
        }
        trees.push(tree);
    }
    let mut unreached = drafts.iter().enumerate().filter(|(number, _)| !reached.contains(number));
    match unreached.find(|(_, draft)| draft.step.action.members().next().is_some()) {
        Some((_, Draft { id, line, .. })) => {
            Err(at(*line, format!("recursion: `{id}` is in a circle of steps that run each other")))
        }
        None => Ok(trees),
    }
}

/// The trees, each after those that it waits for, and otherwise as the file has them.
fn sort(trees: &[Tree], drafts: &[Draft]) -> Result<Vec<usize>> {
    let (mut order, mut left, mut path) = (Vec::new(), BTreeSet::from_iter(0..trees.len()), Vec::<usize>::new());
    while let Some(number) = path.pop().or(left.first().copied()) {
        let Some(&next) = trees[number].after.intersection(&left).next() else {
            order.extend(left.take(&number));
            continue;
        };
        path.push(number);
        if let Some(start) = path.iter().position(|number| *number == next) {
            let draft = |number: &usize| &drafts[trees[*number].places[0].0];
            let ids = Vec::from_iter(path[start..].iter().chain([&next]).map(|number| &*draft(number).id)).join(" -> ");
            return Err(at(draft(&next).line, format!("a cycle of steps that wait for each other: {ids}")));
        }
        path.push(next);
    }
    Ok(order)
}
