//! Tool calls that share one run, as an agent's do, with a user who gives the answers that the test has lined up.

use foxden::config::{Dirs, Layer, Project};
use foxden::protocol::{Answer, Command, Event, Question, Shape, ToolCall};
use foxden::swarm::{Launch, Run};
use foxden::tools::Desk;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::Den;

pub struct Hands {
    /// What the user has been asked.
    pub asked: Vec<Question>,
    /// What they say to every question.
    pub answer: Answer,
    desk: Desk,
    run: Run,
    runtime: Runtime,
}

impl Den {
    pub fn hands(&self, mode: &str) -> Hands {
        let mut flags = Layer::default();
        flags.set("mode", mode);
        let project = Project::load(&self.root, Dirs::under(&self.home), None, flags).unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let run = runtime.block_on(Launch::new(project).start(Shape::Desk, "test")).unwrap();
        Hands { asked: Vec::new(), answer: Answer::No(String::new()), desk: run.desk("test"), run, runtime }
    }
}

impl Hands {
    /// The result's text. That of a failure starts with `Error:`.
    pub fn call(&mut self, tool: &str, arguments: Value) -> String {
        let call = ToolCall { id: "call".into(), name: tool.into(), arguments: arguments.as_object().unwrap().clone() };
        self.runtime.block_on(async {
            let mut called = std::pin::pin!(self.desk.call(call));
            loop {
                tokio::select! {
                    result = &mut called => return result.unwrap().text,
                    entry = self.run.next() => if let Event::Asked { id, question } = &entry.unwrap().event {
                        self.asked.push(question.clone());
                        self.run.send(Command::Answer(*id, self.answer.clone()));
                    },
                }
            }
        })
    }

    /// Makes a call whose result must hold `words`.
    #[track_caller]
    pub fn says(&mut self, tool: &str, arguments: Value, words: &str) -> String {
        let text = self.call(tool, arguments.clone());
        assert!(text.contains(words), "`{words}` is not in the result of {tool} {arguments}:\n{text}");
        text
    }

    /// Ends the run, but not the runtime.
    pub fn close(self) -> Runtime {
        self.runtime.block_on(self.run.close()).unwrap();
        self.runtime
    }
}
