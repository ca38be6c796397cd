//! Supervises behaviour rather than crashes: loops, runs of failures, and budgets. Each is warned of once, then stopped.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::config::AgentSettings;
use crate::protocol::{Stop, ToolCall, ToolResult, Usage};

/// The longest cycle of calls that is noticed.
const MEMORY: usize = 16;

/// What an agent has spent, and how it has been getting on.
#[derive(Debug, Default)]
pub struct Watch {
    pub steps: u64,
    pub worked: Duration,
    tokens: u64,
    recent: VecDeque<u64>,
    /// Whether the latest step has yet to count. A batch of calls counts once, so that the warning comes first.
    uncounted: bool,
    /// Steps in a row whose calls were made before, with the same result.
    repeats: u64,
    failures: u64,
    warned: [bool; 5],
}

/// One measure against its limit.
struct Gauge {
    value: u64,
    warn_at: u64,
    limit: u64,
    warning: &'static str,
    stop: fn(u64) -> Stop,
}

impl Watch {
    pub fn replied(&mut self, usage: Usage) {
        self.steps += 1;
        self.uncounted = true;
        self.tokens += usage.prompt.saturating_sub(usage.cached.unwrap_or(0)) + usage.completion;
    }

    pub fn called(&mut self, call: &ToolCall, result: &ToolResult) {
        let mut hasher = DefaultHasher::new();
        (&call.name, &call.arguments).hash(&mut hasher);
        // Times differ from run to run of the same failing test. Other numbers may be progress.
        let times = re!(r"(?-u)\d+\.\d+ ?(?:[mun]?s|sec\w*)\b|duration_ms:? [\d.]+|[\d:]+:\d\d\.\d+");
        times.split(&result.text).flat_map(str::split_whitespace).for_each(|word| word.hash(&mut hasher));
        let (print, step) = (hasher.finish(), u64::from(std::mem::take(&mut self.uncounted)));
        self.repeats = if self.recent.contains(&print) { self.repeats + step } else { 0 };
        self.failures = if result.failed { self.failures + step } else { 0 };
        self.recent.push_front(print);
        self.recent.truncate(MEMORY);
    }

    /// Why the agent must stop, or else a warning that it has not had yet.
    pub fn concern(&self, settings: &AgentSettings) -> Result<Option<&'static str>, Stop> {
        let gauges = self.gauges(settings);
        if let Some(gauge) = gauges.iter().find(|gauge| gauge.value >= gauge.limit) {
            return Err((gauge.stop)(gauge.limit));
        }
        let due = gauges.iter().zip(self.warned).find(|(gauge, warned)| !warned && gauge.value >= gauge.warn_at);
        Ok(due.map(|(gauge, _)| gauge.warning))
    }

    /// Takes note if `text`, which the model was told, is one of the warnings.
    pub fn told(&mut self, text: &str) {
        let gauges = self.gauges(&AgentSettings::default());
        self.warned.iter_mut().zip(gauges).for_each(|(warned, gauge)| *warned |= gauge.warning == text);
    }

    fn gauges(&self, settings: &AgentSettings) -> [Gauge; 5] {
        let budget = |value, limit: Option<u64>, warning, stop| {
            let limit = limit.unwrap_or(u64::MAX);
            Gauge { value, warn_at: (limit - limit.div_ceil(5)).max(1), limit, warning, stop }
        };
        [
            Gauge {
                value: self.repeats,
                warn_at: 3,
                limit: 8,
                warning: "Warning: you are in a loop, repeating calls that give the same results. \
                    Do something different, or you will be stopped.",
                stop: |_| Stop::Loop("it kept repeating calls whose results did not change".into()),
            },
            Gauge {
                value: self.failures,
                warn_at: 10,
                limit: 18,
                warning: "Warning: your calls keep failing. Read the errors and change course, or you will be stopped.",
                stop: |limit| Stop::Stalled(format!("the calls of {limit} steps in a row failed")),
            },
            budget(
                self.steps,
                Some(settings.max_iterations.into()),
                "Warning: your budget of steps is nearly spent. Finish now.",
                |limit| Stop::Budget(format!("the step budget of {limit} is spent (agent.max_iterations)")),
            ),
            budget(
                self.tokens,
                settings.token_budget,
                "Warning: your budget of tokens is nearly spent. Finish now.",
                |limit| Stop::Budget(format!("the token budget of {limit} is spent (agent.token_budget)")),
            ),
            budget(
                self.worked.as_secs(),
                settings.time_budget_secs,
                "Warning: your budget of time is nearly spent. Finish now.",
                out_of_time,
            ),
        ]
    }
}

pub fn out_of_time(secs: u64) -> Stop {
    Stop::Budget(format!("the time budget of {secs} s is spent (agent.time_budget_secs)"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the calls after which the model is warned, and stopped.
    fn watch(calls: impl Iterator<Item = (String, String)>) -> (Vec<usize>, Option<usize>) {
        let (mut watch, mut warnings) = (Watch::default(), Vec::new());
        for (number, (name, text)) in (1..).zip(calls.take(60)) {
            let call = ToolCall { id: number.to_string(), name, arguments: Default::default() };
            watch.replied(Usage::default());
            watch.called(&call, &ToolResult { text, ..ToolResult::default() });
            match watch.concern(&AgentSettings::default()) {
                Err(_) => return (warnings, Some(number)),
                Ok(Some(warning)) => {
                    warnings.push(number);
                    watch.told(warning);
                }
                Ok(None) => {}
            }
        }
        (warnings, None)
    }

    #[test]
    fn a_cycle_is_warned_of_once_then_stopped_whatever_its_length_and_timings() {
        for length in 1..=MEMORY {
            let calls = (0..).map(|n| (format!("tool{}", n % length), format!("1 failed in 0.{n}s")));
            assert_eq!(watch(calls), (vec![length + 3], Some(length + 8)));
        }
    }

    #[test]
    fn testing_after_each_edit_and_polling_what_changes_are_no_loops() {
        let edits = (0..).flat_map(|n| [(format!("edit{n}"), "Edited".into()), ("test".into(), "1 failed".into())]);
        assert_eq!(watch(edits), (vec![], None));
        assert_eq!(watch((0..).map(|n| ("poll".into(), format!("{n} rows")))), (vec![], None));
        assert_eq!(watch((0..).map(|n| ("poll".into(), format!("loss 0.{n}")))), (vec![], None));
    }
}
