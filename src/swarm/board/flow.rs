//! A workflow's part of the board: which steps are due, what the variables hold, and how the loops stand.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::MAX_AGENTS;
use crate::protocol::Event;
use crate::protocol::flow::{Act, Ending, Flow, Items, Step, Test, Vars, expand, fill};

const MAX_ITEMS: usize = 10_000;
/// The most bytes that variables may add to one step. A loop can double a value with each pass.
const MAX_FILLED: usize = 16 << 20;

/// Work for a child of the coordinator, on one attempt at one step.
#[derive(Clone, Debug, PartialEq)]
pub struct StepJob {
    /// The step's id, after those of the steps that it runs in and their passes.
    pub key: String,
    pub step: Arc<Step>,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    /// Begin the attempt after this many seconds.
    Wait(f64),
    /// Do what the step says, with these values.
    Act(Arc<Vars>),
    /// Fail the step at its timeout. The steps in it do its work.
    Watch,
}

/// A workflow under way.
#[derive(Debug)]
pub struct Progress {
    scope: Scope,
    body: Body,
}

/// One workflow's variables, and how its steps last ended.
#[derive(Debug)]
struct Scope {
    flow: Arc<Flow>,
    vars: Vars,
    endings: HashMap<String, Ending>,
}

/// The top steps of a workflow, which run side by side, or one pass through a list, which runs in order.
#[derive(Debug, Default)]
struct Body {
    prefix: String,
    /// How many steps may run at once.
    width: usize,
    /// Whether a failure lets the rest run, as in `until`.
    tolerant: bool,
    /// The variables of the loops around it.
    locals: Vars,
    todo: Vec<String>,
    running: Vec<Attempt>,
    failure: Option<(Ending, String)>,
    /// How often `resume` has taken each failed step up again.
    retaken: HashMap<String, usize>,
    /// The output of the step that ended last.
    last: String,
}

#[derive(Debug)]
struct Attempt {
    key: String,
    id: String,
    step: Arc<Step>,
    /// How many came before.
    number: usize,
    stage: Stage,
    /// What a loop goes through, and what each of its passes gave.
    items: Vec<String>,
    passes: Vec<String>,
}

#[derive(Debug)]
enum Stage {
    Due,
    Working(Arc<Vars>),
    Inside(Box<Body>),
    Calling(Box<Progress>),
    /// It has ended, and the journal has yet to say so.
    Over(Ending, String),
}

impl Progress {
    pub fn new(flow: &Arc<Flow>, inputs: Vars, prefix: String) -> Self {
        let vars = flow.inputs.clone().into_iter().chain(inputs).collect();
        let scope = Scope { flow: flow.clone(), vars, endings: HashMap::new() };
        let mut body = Body { prefix, width: MAX_AGENTS, todo: flow.top.clone(), ..Body::default() };
        body.start_ready(&scope);
        Self { scope, body }
    }

    pub fn apply(&mut self, event: &Event) {
        self.body.apply(event, &mut self.scope);
    }

    /// Starts again the steps whose failure ended the workflow, if one did.
    pub fn retake(&mut self) {
        let Self { scope, body } = self;
        if !body.running.is_empty() || body.failure.take().is_none() {
            return;
        }
        for id in &scope.flow.top {
            if scope.flow.steps[id].required && scope.endings.get(id).is_some_and(|ending| ending.is_failure()) {
                scope.endings.remove(id);
                *body.retaken.entry(id.clone()).or_default() += 1;
                body.todo.insert(0, id.clone());
            }
        }
        body.start_ready(scope);
    }

    pub fn decide(&self) -> Option<Event> {
        self.body.attempts().into_iter().find_map(|Attempt { key, step, stage, number, .. }| match stage {
            Stage::Due if *number == 0 => Some(Event::StepBegan { step: key.clone(), kind: step.kind.clone() }),
            Stage::Over(ending, output) => {
                Some(Event::StepEnded { step: key.clone(), ending: *ending, output: output.clone() })
            }
            _ => None,
        })
    }

    pub fn jobs(&self) -> impl Iterator<Item = StepJob> {
        self.body.attempts().into_iter().filter_map(|Attempt { key, step, stage, number, .. }| {
            let work = match stage {
                Stage::Due => Work::Wait(step.retries[number.checked_sub(1)?]),
                Stage::Working(values) => Work::Act(values.clone()),
                Stage::Inside(_) | Stage::Calling(_) => step.timeout_secs.map(|_| Work::Watch)?,
                Stage::Over(..) => return None,
            };
            Some(StepJob { key: key.clone(), step: step.clone(), work })
        })
    }

    /// Its outputs or its failure, once no step is running.
    pub fn result(&self) -> Option<Result<Vars, (Ending, String)>> {
        let outputs = self.scope.flow.outputs.iter().map(|(name, from)| (name.clone(), self.scope.fill(from)));
        self.body.running.is_empty().then(|| self.body.failure.clone().map_or_else(|| Ok(outputs.collect()), Err))
    }
}

impl Body {
    fn apply(&mut self, event: &Event, scope: &mut Scope) {
        let Event::StepEnded { step, ending, output } = event else { return self.pass_on(event, scope) };
        let Some(attempt) = self.running.extract_if(.., |attempt| attempt.key == *step).next() else {
            return self.pass_on(event, scope);
        };
        let Attempt { id, step, number, .. } = attempt;
        if *ending == Ending::Failed && number < step.retries.len() {
            return self.start(id, step, number + 1, Stage::Due);
        }
        if *ending == Ending::Skipped {
            scope.skip(&id);
        } else {
            let var = step.action.var().filter(|_| !ending.is_failure());
            scope.vars.extend(var.into_iter().chain([&id]).map(|name| (name.clone(), output.clone())));
            scope.endings.insert(id.clone(), *ending);
            self.last.clone_from(output);
        }
        if ending.is_failure() && step.required && (self.failure.is_none() || *ending == Ending::Blocked) {
            self.failure = Some((*ending, format!("step `{id}` failed: {output}")));
        }
        self.start_ready(scope);
    }

    fn pass_on(&mut self, event: &Event, scope: &mut Scope) {
        self.running.iter_mut().for_each(|attempt| attempt.apply(event, scope, &self.locals));
    }

    fn start_ready(&mut self, scope: &Scope) {
        let is_ready = |id: &String| scope.flow.steps[id].after.iter().all(|id| scope.endings.contains_key(id));
        let has_run = |id| scope.endings.get(id).is_some_and(|ending| *ending != Ending::Skipped);
        while self.running.len() < self.width
            && self.failure.as_ref().is_none_or(|(ending, _)| self.tolerant && *ending == Ending::Failed)
            && let Some(next) = self.todo.iter().position(is_ready)
        {
            let id = self.todo.remove(next);
            let step = &scope.flow.steps[&id];
            let unmet = step.needs.iter().find(|ids| !ids.iter().any(has_run));
            let skipped = |ids: &Vec<String>| Stage::Over(Ending::Skipped, format!("`{}` did not run", ids[0]));
            self.start(id, step.clone(), 0, unmet.map_or(Stage::Due, skipped));
        }
    }

    fn start(&mut self, id: String, step: Arc<Step>, number: usize, stage: Stage) {
        let again = if number > 0 { format!("#{}", number + 1) } else { String::new() };
        // What an attempt has done is found in the journal by its key, so no key is used twice.
        let lap = self.retaken.get(&id).map(|laps| format!("~{}", laps + 1)).unwrap_or_default();
        let key = format!("{}{id}{lap}{again}", self.prefix);
        self.running.push(Attempt { key, id, step, number, stage, items: Vec::new(), passes: Vec::new() });
    }

    /// Every attempt under way, at any depth.
    fn attempts(&self) -> Vec<&Attempt> {
        let inner = self.running.iter().flat_map(|attempt| match &attempt.stage {
            Stage::Inside(body) => body.attempts(),
            Stage::Calling(called) => called.body.attempts(),
            _ => Vec::new(),
        });
        self.running.iter().chain(inner).collect()
    }
}

impl Attempt {
    fn apply(&mut self, event: &Event, scope: &mut Scope, locals: &Vars) {
        let failed = |why| Stage::Over(Ending::Failed, why);
        match (&mut self.stage, event) {
            (Stage::Due, Event::StepBegan { step, .. }) if *step == self.key => {
                self.stage = self.next(None, scope, locals).unwrap_or_else(failed);
            }
            (Stage::Inside(body), _) => body.apply(event, scope),
            (Stage::Calling(called), _) => called.apply(event),
            _ => {}
        }
        while let Stage::Inside(body) = &mut self.stage
            && body.running.is_empty()
        {
            let Body { failure, last, .. } = *std::mem::take(body);
            self.passes.push(last);
            self.stage = self.next(failure, scope, locals).unwrap_or_else(failed);
        }
        if let Stage::Calling(called) = &self.stage
            && let Some(result) = called.result()
        {
            scope.vars.extend(result.iter().flatten().map(|(name, value)| (name.clone(), value.clone())));
            let done = |outputs: Vars| Stage::Over(Ending::Done, Vec::from_iter(outputs.into_values()).join("\n"));
            self.stage = result.map_or_else(|(ending, why)| Stage::Over(ending, why), done);
        }
    }

    /// What comes at the start, or after a pass that met this `failure`.
    fn next(&mut self, failure: Option<(Ending, String)>, scope: &mut Scope, locals: &Vars) -> Result<Stage, String> {
        let value = |name: &String| locals.get(name).or(scope.vars.get(name));
        if self.step.reads.iter().filter_map(value).map(String::len).sum::<usize>() > MAX_FILLED {
            return Err(format!("its variables come to over {} MiB", MAX_FILLED >> 20));
        }
        let entry = |name: &String| (name.clone(), value(name).cloned().unwrap_or_default());
        let (values, pass) = (self.step.reads.iter().map(entry).collect::<Vars>(), self.passes.len());
        let done = |output: String| Stage::Over(Ending::Done, output);
        let open = |todo: &[String], item: Option<(&String, &String)>, scope: &Scope| {
            let numbered = !matches!(self.step.action, Act::If { .. });
            let prefix = if numbered { format!("{}[{}]/", self.key, pass + 1) } else { format!("{}/", self.key) };
            let locals = locals.iter().chain(item).map(|(name, value)| (name.clone(), value.clone())).collect();
            let tolerant = matches!(self.step.action, Act::Until { .. });
            let mut body = Body { prefix, width: 1, tolerant, locals, todo: todo.into(), ..Body::default() };
            body.start_ready(scope);
            Stage::Inside(body.into())
        };
        Ok(match (&self.step.action, failure) {
            (Act::Until { test, body, most, continues }, failure @ (None | Some((Ending::Failed, _)))) => {
                let gave_up = format!("its condition does not hold after {most} passes");
                match (self.passes.last(), failure) {
                    (Some(last), _) if scope.holds(test, &values)? => done(last.clone()),
                    _ if pass < *most => open(body, None, scope),
                    (_, Some((_, why))) => return Err(format!("{gave_up}; {why}")),
                    _ => Stage::Over(if *continues { Ending::Warned } else { Ending::Failed }, gave_up),
                }
            }
            (_, Some((ending, why))) => Stage::Over(ending, why),
            (Act::Loop { var, items, body }, _) => {
                if pass == 0 {
                    self.items = list(items, &values)?;
                    self.items.is_empty().then(|| body.iter().for_each(|id| scope.skip(id)));
                }
                let item = self.items.get(pass);
                item.map_or_else(|| done(self.passes.join("\n")), |item| open(body, Some((var, item)), scope))
            }
            (Act::If { test, then, otherwise }, _) if pass == 0 => {
                let (taken, other) = if scope.holds(test, &values)? { (then, otherwise) } else { (otherwise, then) };
                other.iter().for_each(|id| scope.skip(id));
                open(taken, None, scope)
            }
            (Act::If { .. }, _) => done(self.passes.concat()),
            (Act::Sub { flow, inputs }, _) => {
                let inputs = inputs.iter().map(|(name, text)| (name.clone(), fill(text, &values))).collect();
                Stage::Calling(Progress::new(flow, inputs, format!("{}/", self.key)).into())
            }
            (Act::Set { value, .. }, _) => done(fill(value, &values)),
            (Act::Guard { test, .. }, _) if scope.holds(test, &values)? => done(String::new()),
            (Act::Guard { violation, message, .. }, _) => Stage::Over(*violation, fill(message, &values)),
            _ => Stage::Working(values.into()),
        })
    }
}

impl Scope {
    fn fill(&self, template: &str) -> String {
        expand(template, |name, _| Some(self.vars.get(name).cloned().unwrap_or_default()))
    }

    fn skip(&mut self, id: &str) {
        self.endings.insert(id.into(), Ending::Skipped);
        self.flow.steps[id].clone().action.members().for_each(|member| self.skip(member));
    }

    fn holds(&self, test: &Test, values: &Vars) -> Result<bool, String> {
        let text = |template: &String| fill(template, values).trim().to_owned();
        let number = |it: String| it.parse::<f64>().map_err(|_| format!("`{it}` is not a number"));
        Ok(match test {
            Test::Any(tests) => {
                tests.iter().try_fold(false, |any, it| Ok::<_, String>(any || self.holds(it, values)?))?
            }
            Test::All(tests) => {
                tests.iter().try_fold(true, |all, it| Ok::<_, String>(all && self.holds(it, values)?))?
            }
            Test::Not(test) => !self.holds(test, values)?,
            Test::Success(id) => matches!(self.endings.get(id), Some(Ending::Done | Ending::Warned)),
            Test::Failed(id) => self.endings.get(id).is_some_and(|ending| ending.is_failure()),
            Test::Defined(name) => self.vars.contains_key(name) || values.get(name).is_some_and(|it| !it.is_empty()),
            Test::Holds(it) => !matches!(&*text(it).to_lowercase(), "" | "0" | "false" | "no"),
            Test::Equal(left, right) => text(left) == text(right),
            Test::Less(left, right) => number(text(left))? < number(text(right))?,
            Test::Contains(whole, part) => fill(whole, values).contains(&fill(part, values)),
        })
    }
}

fn list(items: &Items, values: &Vars) -> Result<Vec<String>, String> {
    let split = |text: String| match serde_json::from_str::<Vec<serde_json::Value>>(&text) {
        Ok(items) => items.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), Into::into)).collect(),
        Err(_) => {
            let parts = text.split(if text.trim().contains('\n') { '\n' } else { ',' });
            parts.map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
        }
    };
    let items: Vec<String> = match items {
        Items::List(items) => items.iter().map(|item| fill(item, values)).collect(),
        Items::Text(template) => split(values.get(template).cloned().unwrap_or_else(|| fill(template, values))),
    };
    if items.len() > MAX_ITEMS {
        Err(format!("it has {} items, and {MAX_ITEMS} is the most", items.len()))
    } else {
        Ok(items)
    }
}
