//! Asking the user a question.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Class, Registered, Tool};
use crate::config::Mode;
use crate::protocol::{Answer, Asking, Question};

const NOBODY: &str = "There is nobody to ask. Decide for yourself, go on, and say in your answer what you assumed.";

pub(super) fn tools() -> Vec<Registered> {
    vec![Registered::of::<Ask>("ask_user", Class::Reads)]
}

/// Ask the user a question, to clarify what they want or have them choose
#[derive(Deserialize, JsonSchema)]
struct Ask {
    question: String,
    /// Answers to choose from
    #[serde(default, alias = "choices")]
    options: Vec<String>,
}

impl Tool for Ask {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        ensure!(!self.question.trim().is_empty(), "bad arguments: `question` is empty");
        let commons = &call.gate.commons;
        let options: String = (1..).zip(&self.options).map(|(number, text)| format!("{number}. {text}\n")).collect();
        let [action, detail] = [&self.question, &options].map(|text| commons.masker.mask(text).into());
        let question = Question { agent: call.gate.assignment.agent.clone(), action, detail, asking: Asking::Words };
        let answer = if commons.mode() == Mode::Daemon { Answer::Nobody } else { commons.consent.ask(question).await };
        let words = match &answer {
            Answer::Nobody => return Ok(NOBODY.into()),
            Answer::Words(words) | Answer::No(words) if !words.trim().is_empty() => words.trim(),
            Answer::Yes | Answer::Always => "yes",
            _ => return Ok("The user chose not to answer. Decide for yourself.".into()),
        };
        let chosen = words.parse().ok().and_then(|number: usize| self.options.get(number.checked_sub(1)?));
        Ok(format!("The user answered: {}", chosen.map_or(words, String::as_str)))
    }
}
