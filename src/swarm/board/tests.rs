use super::*;
use crate::config::Config;
use crate::protocol::{Judge, Plan, Stop, Vote};

/// Plays the world at random against a board, as the actors would, and gives the journal.
fn play(seed: u64) -> (Charter, Vec<Event>, Summary) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut config = Config::default();
    (config.swarm.agents, config.swarm.attempts) = (random.usize(1..6), random.usize(1..3));
    let shape = [Shape::Solo, Shape::Race, Shape::Swarm, Shape::Swarm][random.usize(..4)];
    let (run, goal, guidance) = Default::default();
    let charter = Charter {
        run,
        goal,
        guidance,
        images: Vec::new(),
        shape,
        session: None,
        flow: None,
        parent: None,
        broker: None,
        checks: Vec::new(),
        config,
    };
    let style = if random.u8(..4) == 0 { Style::Rewrite } else { Style::Tools };
    let (server, url, model) = Default::default();
    let (mut board, mut journal) = (fold(&charter, &[]), Vec::new());
    let mut event = Event::Connected { server, url, model, window: 0, style };
    loop {
        board.apply(&event);
        journal.push(event);
        assert!(journal.len() < 2_000, "seed {seed} never ends");
        event = match (board.decide(), board.summary()) {
            (Some(decision), _) => decision,
            (None, Some(summary)) => return (charter, journal, summary),
            (None, None) => {
                let job = random.choice(board.jobs()).unwrap_or_else(|| panic!("seed {seed} is stuck: {board:#?}"));
                outcome_of(job, &mut random)
            }
        };
    }
}

fn fold(charter: &Charter, events: &[Event]) -> Board {
    let mut board = Board::new(charter, Mode::Yolo, charter.config.swarm.clone());
    events.iter().for_each(|event| board.apply(event));
    board
}

fn outcome_of(job: Job, random: &mut fastrand::Rng) -> Event {
    let (unlucky, rev, report) = (random.u8(..4) == 0, Rev(random.u64(..).to_string()), Report::default());
    let span = Some(Span { before: rev.clone(), after: rev.clone() });
    match job {
        Job::Step(_) => unreachable!("these runs are not workflows"),
        Job::Turn(turn, _) => {
            let outcome = match turn.duty {
                _ if unlucky => Outcome::Stopped(Stop::Stalled(String::new())),
                Duty::Judge { .. } => Outcome::Vote(Vote { approve: random.u8(..4) > 0, reason: String::new() }),
                Duty::Write { .. } => {
                    let judges =
                        ["reviewer", "security"].map(|role| Judge { role: role.into(), veto: role == "security" });
                    Outcome::Change(Change { span, judges: judges[..random.usize(..3)].into(), ..Change::default() })
                }
                Duty::Plan { landed } => {
                    let tasks = (0..6).map(|id| Task {
                        files: vec![random.u8(..8).to_string()],
                        depends_on: (0..id).filter(|_| random.u8(..4) == 0).map(|id: u8| id.to_string()).collect(),
                        ..Task::whole(&id.to_string(), "work")
                    });
                    Outcome::Plan(Plan::new(tasks.collect(), &["coder".into()], &landed).unwrap())
                }
            };
            Event::Finished { agent: turn.agent, outcome }
        }
        Job::Chore(chore) => match *chore {
            Chore::Baseline => Event::Baseline { rev, report },
            Chore::Split(_) => Event::Planned { tasks: vec![Task::whole(MAIN, "work")] },
            Chore::Land { batch, .. } if unlucky => {
                Event::Returned { agent: batch[0].author.clone(), reason: String::new(), rebase: span }
            }
            Chore::Land { batch, .. } => Event::Landed { landings: vec![(batch[0].task.id.clone(), rev)], report },
            Chore::Deliver { withheld, .. } => Event::Delivered { branch: None, files: Vec::new(), report, withheld },
        },
    }
}

#[test]
fn whatever_agents_do_a_run_ends_and_keeps_its_rules() {
    let mut verdicts = Vec::new();
    for seed in 0..500 {
        let (charter, journal, summary) = play(seed);
        let (mut board, mut landed) = (fold(&charter, &[]), Vec::new());
        for event in &journal {
            match event {
                Event::Assigned(turn) => {
                    let at_work = board.jobs().iter().filter(|job| matches!(job, Job::Turn(..))).count();
                    assert!(at_work < charter.config.swarm.agents, "seed {seed} starts too many agents");
                    assert!(
                        turn.task.depends_on.iter().all(|id| landed.contains(id)),
                        "seed {seed} starts a task early"
                    );
                    assert!(board.running().all(|other| other.id == turn.task.id || !other.overlaps(&turn.task)));
                }
                Event::Approved { task, .. } => {
                    let veto = board.card(task).unwrap().vote("security");
                    assert!(veto.is_none_or(|vote| vote.approve), "seed {seed} overrules a veto");
                }
                Event::Landed { landings, .. } => {
                    assert!(!landed.contains(&landings[0].0), "seed {seed} lands a task twice");
                    landed.push(landings[0].0.clone());
                }
                _ => {}
            }
            board.apply(event);
        }
        assert!(summary.verdict == Verdict::Failed || summary.tasks.iter().all(|task| task.landed), "seed {seed}");
        verdicts.push(summary.verdict);
    }
    assert!(verdicts.contains(&Verdict::Failed) && verdicts.contains(&Verdict::Unverified));
}
