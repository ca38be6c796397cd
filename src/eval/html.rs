//! The report as one page, with no script and nothing to fetch.

use super::results::rating;
use super::{Reliability, Results};

const PAGE: &str = include_str!("report.html");

impl Results {
    /// The page.
    pub fn html(&self) -> String {
        let (all, scenarios) = (self.overall(), self.by_scenario());
        let slowest = scenarios.values().map(|one| one.seconds / one.trials as f64).fold(0.001, f64::max);
        let rounds: String = (1..=self.setup.rounds)
            .map(|round| (round, self.trials.iter().filter(|trial| trial.round == round).collect::<Reliability>()))
            .filter(|(_, one)| one.trials > 0)
            .map(|(round, one)| format!("<tr><th>Round {round}</th>{}</tr>", cells(&one, slowest)))
            .collect();
        let scenarios: String = scenarios
            .iter()
            .map(|(name, one)| format!("<tr><th>{}</th>{}</tr>", escape(name), cells(one, slowest)))
            .collect();
        let title =
            [self.setup.agent.to_string()].into_iter().chain(self.model.clone()).collect::<Vec<_>>().join(" with ");
        let fields = [
            ("title", escape(&title)),
            ("rating", rating(all.score).to_string()),
            ("score", format!("{:.0}", all.score)),
            ("solved", format!("{} of {}", all.solved, all.trials)),
            ("minutes", format!("{:.1}", all.seconds / 60.0)),
            ("scenarios", scenarios),
            ("rounds", rounds),
        ];
        // In one pass, so that no value is taken for a placeholder.
        let value =
            |found: &regex::Captures| fields.iter().find(|(name, _)| *name == &found[1]).map_or("", |(_, value)| value);
        re!(r"\{\{(\w+)\}\}").replace_all(PAGE, value).into_owned()
    }
}

fn cells(one: &Reliability, slowest: f64) -> String {
    let Reliability { trials, solved, score, usage, .. } = one;
    let ([low, high], share) = (one.interval.map(|end| end * 100.0), 100 * solved / trials);
    let (word, seconds) = (rating(*score), one.seconds / *trials as f64);
    let time = 100.0 * seconds / slowest;
    let tokens = match usage.prompt {
        0 => "<td></td><td></td>".into(),
        read => format!(
            "<td>{}</td><td>{}%</td>",
            (read + usage.completion) / *trials as u64,
            100 * usage.cached.unwrap_or(0) / read
        ),
    };
    format!(
        r#"<td class="{word}">{word}</td><td>{score:.0}</td>
<td><svg class="{word}"><rect class="track" width="100%"/><rect width="{score:.0}%"/></svg></td>
<td>{solved}/{trials}</td>
<td><svg><title>{low:.0}% to {high:.0}%</title><rect class="track" width="100%"/>
<rect class="range" x="{low:.0}%" width="{:.0}%"/><circle cx="{share}%" cy="6" r="4"/></svg></td>
<td>{seconds:.1}</td><td><svg><rect class="range" width="{time:.0}%"/></svg></td>{tokens}"#,
        high - low
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
