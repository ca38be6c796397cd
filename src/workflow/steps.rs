//! Reads each type of step.

use anyhow::{Result, ensure};
use serde_json::{Map, Value};

use super::order::Draft;
use super::uses::{Use, Uses};
use super::yaml::{Fields, Node, at};
use super::{MAX_STEPS, Reader};
use crate::config::{MAX_AGENTS, did_you_mean};
use crate::protocol::Shape;
use crate::protocol::flow::{Act, Ending, Items, Step, Test, Vars};
use crate::tools::Registry;

const TYPES: &str = "shell tool llm agent swarm input condition loop until set_var log pause sub_workflow guardrail";
const DAY: u64 = 86_400;
const SECONDS: &str = "a number of seconds, up to a day";

/// An id, or the name of a variable.
pub fn name(node: &Node) -> Result<String> {
    let text = node.text()?;
    ensure!(
        re!(r"^[A-Za-z0-9_][A-Za-z0-9_-]*$").is_match(text),
        at(node.line, format!("`{text}` is not a name: use letters, digits, _ and -"))
    );
    Ok(text.into())
}

fn seconds(fields: &mut Fields, names: &'static str) -> Result<Option<f64>> {
    fields.parse(names, SECONDS, |secs| (0.0..=DAY as f64).contains(secs))
}

fn count(fields: &mut Fields, names: &'static str, least: usize, most: usize) -> Result<Option<usize>> {
    fields.parse(names, &format!("a number from {least} to {most}"), |count| (least..=most).contains(count))
}

/// The waits before each further attempt.
fn retries(fields: &mut Fields) -> Result<Vec<f64>> {
    let Some(mut retry) = fields.peek("retry").and_then(|node| node.fields().ok()) else {
        return Ok(vec![0.0; count(fields, "retry retries", 0, 100)?.unwrap_or(0)]);
    };
    fields.take("retry");
    let attempts = count(&mut retry, "max_attempts attempts", 0, 100)?.map(|attempts| attempts.saturating_sub(1));
    let further = attempts.or(count(&mut retry, "max_retries retries", 0, 100)?).unwrap_or(0);
    let first = seconds(&mut retry, "delay_secs delay")?.unwrap_or(0.0);
    let factor = if retry.flag("exponential")? == Some(true) { 2.0 } else { 1.0 };
    retry.finish("description")?;
    Ok(std::iter::successors(Some(first), |wait| Some((wait * factor).min(first.max(300.0)))).take(further).collect())
}

impl Reader<'_> {
    /// Reads a step and those written inside it, and gives its id.
    pub(super) fn step(&mut self, node: &Node) -> Result<String> {
        let (mut fields, mut uses, line) = (node.fields()?, Uses::default(), node.line);
        self.loader.steps += 1;
        ensure!(self.loader.steps <= MAX_STEPS, at(line, format!("a workflow may have at most {MAX_STEPS} steps")));
        let kind = fields.need("type")?;
        let id = fields.take("id").map_or(Ok(format!("{}-{}", kind.string(), self.loader.steps)), |id| name(&id))?;
        let timeout_secs = fields.parse("timeout_secs timeout", SECONDS, |secs| (1..=DAY).contains(secs))?;
        let place = self.drafts.len();
        let mut action = self.action(&id, &kind, &mut fields, &mut uses)?;
        if let (Act::Tool { name, args }, Some(secs)) = (&mut action, timeout_secs)
            && name == "shell_exec"
        {
            args.entry("timeout_secs").or_insert(secs.into());
        }
        for id in fields.take("depends_on").iter().flat_map(Node::list) {
            uses.add(Use::Dependency, id.text()?, id.line);
        }
        let (required, retries) = (fields.flag("required")?.unwrap_or(true), retries(&mut fields)?);
        fields.finish("name description")?;
        let (after, needs, reads) = Default::default();
        let step = Step { kind: kind.string(), action, after, needs, reads, required, retries, timeout_secs };
        self.drafts.insert(place, Draft { id: id.clone(), line, step, uses });
        Ok(id)
    }

    fn action(&mut self, id: &str, kind: &Node, fields: &mut Fields, uses: &mut Uses) -> Result<Act> {
        let mut text = |node: Node| uses.text(&node);
        Ok(match kind.text()? {
            "shell" => {
                let folder = fields.take("working_dir cwd").map(text).map(|folder| folder.replace('\'', r"'\''"));
                let enter = folder.map(|folder| format!("cd -- '{folder}' || exit\n")).unwrap_or_default();
                let command = fields.need("command run")?;
                command.text()?;
                let mut args = Map::from_iter([("command".into(), (enter + &uses.command(&command)).into())]);
                args.extend(fields.flag("network")?.map(|network| ("network".into(), network.into())));
                Act::Tool { name: "shell_exec".into(), args }
            }
            "tool" => self.tool(&fields.need("tool name")?, fields.take("args arguments"), uses)?,
            "llm" => {
                let (prompt, context) = (fields.need("prompt")?, fields.take("context"));
                let parts = [&prompt].into_iter().chain(context.iter().flat_map(Node::list));
                let prompt = parts.cloned().map(&mut text).collect::<Vec<_>>().join("\n\n");
                let (system, model) = (fields.take("system").map(text), fields.take("model").map(|it| it.string()));
                Act::Llm { prompt, system: system.unwrap_or_default(), model }
            }
            "agent" | "swarm" => {
                let (goal, alone) = (text(fields.need("task prompt goal")?), kind.text()? == "agent");
                let role = if alone { fields.take("role").map(|role| self.role(&role)).transpose()? } else { None };
                let checks = fields.take("check checks");
                Act::Team {
                    shape: if alone { Shape::Solo } else { Shape::Swarm },
                    goal,
                    role,
                    agents: count(fields, "agents max_agents n", 1, MAX_AGENTS)?,
                    checks: checks.iter().flat_map(Node::list).map(|it| uses.command(it)).collect(),
                }
            }
            "input" => {
                let var = fields.take("variable var").map_or(Ok(id.into()), |var| name(&var))?;
                let (prompt, default) = (text(fields.need("prompt message")?), fields.take("default").map(text));
                let given = [&var, id].into_iter().find(|name| self.given.contains_key(*name)).map(String::from);
                match given {
                    Some(given) => {
                        uses.add(Use::Variable, &given, fields.line);
                        Act::Set { value: format!("${{{given}}}"), var: Some(var) }
                    }
                    None => Act::Input { prompt, var, default },
                }
            }
            "set_var" => {
                let var = fields.take("var variable name").map(|var| name(&var)).transpose()?;
                Act::Set { var, value: text(fields.need("value")?) }
            }
            "log" => match (text(fields.need("message")?), fields.choice("level", "debug info warn warning error")?) {
                (message, Some(level)) if level.starts_with(['w', 'e']) => {
                    Act::Guard { test: Test::Any(Vec::new()), violation: Ending::Warned, message }
                }
                (value, _) => Act::Set { var: None, value },
            },
            "pause" => {
                let message = fields.take("message prompt").map(text).unwrap_or_default();
                Act::Pause { message, secs: seconds(fields, "secs seconds duration_secs")? }
            }
            "guardrail" => {
                let (test, own) = (fields.need("condition if")?, fields.take("message").map(text));
                let rule = ["guardrail", "guardrail_description", "severity"].map(|key| fields.take(key));
                let rule: String = rule.iter().flatten().map(|words| format!(" ({})", words.string())).collect();
                let message =
                    own.unwrap_or_else(|| format!("`{}` does not hold{rule}", test.string().replace("${", "$${")));
                let blocks = fields
                    .choice("on_violation", "block fail warn log alert")?
                    .is_none_or(|it| it == "block" || it == "fail");
                let violation = if blocks { Ending::Blocked } else { Ending::Warned };
                Act::Guard { test: uses.test(&test)?, violation, message }
            }
            "condition" => Act::If {
                test: uses.test(&fields.need("if condition")?)?,
                then: self.members(Some(fields.need("then")?), uses)?,
                otherwise: self.members(fields.take("else"), uses)?,
            },
            "loop" => {
                let (var, items) = (name(&fields.need("for")?)?, fields.need("in")?);
                let items = match items.text() {
                    Ok(word) => {
                        uses.add(Use::IfKnown, word, items.line);
                        Items::Text(uses.text(&items))
                    }
                    Err(_) => Items::List(items.list().iter().cloned().map(text).collect()),
                };
                Act::Loop { var, items, body: self.members(Some(fields.need("do steps")?), uses)? }
            }
            "until" => Act::Until {
                test: uses.test(&fields.need("until condition if")?)?,
                body: self.members(Some(fields.need("do steps")?), uses)?,
                most: count(fields, "max_iterations max", 1, 100_000)?.unwrap_or(10),
                continues: fields.choice("on_exhausted", "fail continue")?.is_some_and(|it| it == "continue"),
            },
            "sub_workflow" => {
                let (called, given) = (fields.need("workflow file path")?, fields.take("inputs with"));
                let given = given.map_or(Ok(Vec::new()), |given| given.entries())?;
                let inputs: Vars = given.into_iter().map(|(name, value)| (name, text(value))).collect();
                let flow = self.loader.called(called.text()?, &inputs);
                Act::Sub { flow: flow.map_err(|error| at(called.line, format!("{error:#}")))?, inputs }
            }
            other => {
                let (all, advice) = (TYPES.replace(' ', ", "), did_you_mean(other, TYPES.split(' ')));
                return Err(at(kind.line, format!("unknown type `{other}`; the types are {all}{advice}")));
            }
        })
    }

    fn role(&self, node: &Node) -> Result<String> {
        let (name, roles) = (node.string().to_lowercase(), &self.loader.roles);
        let advice = || did_you_mean(&name, roles.names());
        ensure!(roles.get(&name).is_ok(), at(node.line, format!("there is no role `{name}`{}", advice())));
        Ok(name)
    }

    fn tool(&self, tool: &Node, args: Option<Node>, uses: &mut Uses) -> Result<Act> {
        let (registry, wanted) = (Registry::default(), tool.text()?);
        if let ("tool_call", Some(inner)) = (wanted, &args) {
            let mut inner = inner.fields()?;
            let act = self.tool(&inner.need("name")?, inner.take("arguments"), uses);
            return inner.finish("description").and(act);
        }
        // What an MCP server offers is not known until it runs.
        let found = registry.find(wanted).ok();
        if found.is_none() && !(self.loader.has_servers && wanted.starts_with("mcp_")) {
            let all = registry.all();
            let advice = did_you_mean(wanted, all.iter().map(|tool| &*tool.spec.name));
            return Err(at(tool.line, format!("unknown tool `{wanted}`{advice}")));
        }
        let schema = found.as_ref().map_or(&Value::Null, |tool| &tool.spec.parameters);
        let mut arguments = Map::new();
        for (key, value) in args.map_or(Ok(Vec::new()), |args| args.entries())? {
            if let Some(known) = schema["properties"].as_object().filter(|known| !known.contains_key(&key)) {
                let known = Vec::from_iter(known.keys().map(String::as_str));
                let (all, advice) = (known.join(", "), did_you_mean(&key, known));
                return Err(at(value.line, format!("{wanted} has no argument `{key}`; it has {all}{advice}")));
            }
            uses.note(&value.string(), value.line, key == "command");
            arguments.insert(key, value.json());
        }
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(missing) = required.find(|key| !arguments.contains_key(*key)) {
            return Err(at(tool.line, format!("{wanted} needs the argument `{missing}` under `args`")));
        }
        Ok(Act::Tool { name: found.map_or(wanted.into(), |tool| tool.spec.name.clone()), args: arguments })
    }

    /// The ids of a list of steps, each of which is named or written out in it.
    fn members(&mut self, list: Option<Node>, uses: &mut Uses) -> Result<Vec<String>> {
        let mut member = |node: &Node| {
            let id = node.text().map_or_else(|_| self.step(node), |id| Ok(id.into()))?;
            uses.add(Use::Member, &id, node.line);
            Ok(id)
        };
        list.iter().flat_map(Node::list).map(&mut member).collect()
    }
}
