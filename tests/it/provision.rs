//! `foxden provision`, against a stand-in for RunPod.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::runpod::{ACCOUNT_KEY, Fault, RunPod, Server};
use crate::support::{CALC, Den, Live, Model, Pty, Ran, done, eventually, fix_calc};

const CREATE: &str = "POST /v2/pods";
/// Pods that are not this user's foxden's: the last is a teammate's.
const OTHERS: [&str; 3] = ["training", "foxden-dev-box", "foxden-0123456789abcdef"];

struct Shop {
    den: Den,
    runpod: RunPod,
}

impl Shop {
    fn new() -> Self {
        let runpod = RunPod::new(Model::steps(vec![fix_calc()]));
        let pod = |name| json!({"id": format!("id-{name}"), "name": name, "status": "RUNNING", "cost": 1.5});
        runpod.account().pods.extend(OTHERS.map(pod));
        Self { den: Den::folder(&CALC), runpod }
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = self.den.command(&["provision"]);
        self.runpod.aim(&mut command).args(flags);
        command
    }

    fn provision(&self, flags: &[&str]) -> Ran {
        self.command(flags).output().unwrap().into()
    }

    /// A rental whose server is ready.
    fn rent(&self, flags: &[&str]) -> Live {
        let mut live = Live::new(self.command(flags).arg("-y"));
        if !std::iter::from_fn(|| live.event()).any(|event| event["type"] == "ready") {
            panic!("{}", live.finish().text);
        }
        live
    }

    #[track_caller]
    fn is_clean(&self) {
        assert_eq!(self.runpod.names(), OTHERS, "{:#?}", self.runpod.account().calls.clone());
    }
}

#[test]
fn nothing_is_rented_before_the_price_is_shown_and_agreed_to() {
    let shop = Shop::new();
    shop.den.configure("mode = \"yolo\"");
    shop.provision(&[]).exits(6).says("NVIDIA A40 (48 GB) from RunPod at $0.40 an hour").says("15m").says("$5.00");
    shop.provision(&["-y", "--plan"]).exits(0).says("$0.40");
    Pty::new(&shop.command(&[]), 200, 24).sees("$0.40").sees("Rent it?").press("\r").sees("nothing was rented");
    assert_eq!(shop.runpod.count(CREATE), 0);

    let mut pty = Pty::new(&shop.command(&[]), 200, 24);
    pty.sees("Rent it?").press("y\r").sees("is in the pool").press("\x03").sees("is destroyed. It cost");
    pty.exits(130);
    shop.is_clean();
}

#[test]
fn the_offer_is_the_best_model_on_the_cheapest_gpu_in_stock_that_holds_it() {
    let shop = Shop::new();
    let offered = |flags: &[&str]| shop.provision(&[&["--dry-run"], flags].concat());
    offered(&[]).exits(0).says("A40").says("qwen3.5-35b-a3b with 4 slots");
    offered(&["--gpu", "l4"]).exits(0).says("NVIDIA L4 (").says("qwen3.5-27b");
    offered(&["--model", "Qwen3.5-2B", "-n", "2"]).exits(0).says("A2000").says("2 slots");
    offered(&["--gpu", "a2000", "--model", "qwen3.5-27b", "-n", "1"]).exits(2).says("L40, 48 GB, $0.99");
    offered(&["--gpu", "A6000"]).exits(2).says("In stock");
    offered(&["--model", "gpt"]).exits(2).says("qwen3.5-9b");
    for flags in [["--idle", "0"], ["--idle", "soon"], ["--max-cost", "NaN"], ["--max-cost", "0"]] {
        offered(&flags).exits(2).says(flags[0]);
    }
}

#[test]
fn the_accounts_key_is_needed_and_is_never_shown_or_sent_in_the_clear() {
    let shop = Shop::new();
    Ran::from(shop.command(&["-y"]).env_remove("RUNPOD_API_KEY").output().unwrap()).exits(2).says("RUNPOD_API_KEY");
    let wrong = Ran::from(shop.command(&["-y"]).env("RUNPOD_API_KEY", "rpa_wrong").output().unwrap());
    assert!(!wrong.exits(1).says("401").text.contains("rpa_wrong"));
    shop.provision(&["--dry-run", "--server-url", "http://{id}.invalid"]).exits(2).says("https://");

    let live = shop.rent(&[]);
    let files = ignore::WalkBuilder::new(&shop.den.home).standard_filters(false).build().flatten();
    let stored: String = files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect();
    let pod = shop.runpod.account().pods[OTHERS.len()].clone();
    let (shown, key) = (live.signal(Signal::TERM).text, pod["env"]["LLAMA_API_KEY"].as_str().unwrap());
    assert!(stored.contains(key) && !shown.contains(key));
    assert!(![stored, shown, pod.to_string()].concat().contains(ACCOUNT_KEY));
}

#[test]
fn other_commands_use_a_rental_with_no_config_and_keep_secrets_from_it() {
    let shop = Shop::new();
    let live = shop.rent(&[]);
    shop.den.foxden(&["-y", "run", "Fix add. DB_PASSWORD=hunter2hunter2"]).exits(0).says("joins the pool");
    let told = shop.runpod.model.told("");
    assert!(told.contains("DB_PASSWORD=") && !told.contains("hunter2"), "{told}");
    Ran::from(shop.den.command(&["run", "Look"]).env("FOXDEN_RENTALS", "off").output().unwrap()).exits(4);

    live.signal(Signal::KILL);
    let calls = shop.runpod.count("");
    shop.den.foxden(&["run", "Look"]).exits(4);
    assert_eq!(shop.runpod.count(""), calls, "a rental that nobody looks after was used");
}

#[test]
fn a_rental_joins_and_leaves_a_pool_that_is_already_running() {
    let (shop, local) = (Shop::new(), Model::listing(json!({"id": "local"}), 9999, Default::default(), |_| done()));
    let served = shop.den.serve(&local.entry(""), &[]);
    let lists_it = || served.get("/v1/models").body.contains("scripted");
    assert!(!lists_it());
    let live = shop.rent(&[]);
    eventually("the rental joins", lists_it);
    live.signal(Signal::HUP).exits(130);
    eventually("the rental leaves", || !lists_it());
    assert!(served.get("/v1/models").body.contains("local"));
    shop.is_clean();
}

#[test]
fn idle_time_ends_a_rental_but_work_keeps_it_until_the_spending_cap() {
    let shop = Shop::new();
    assert_eq!(shop.rent(&["--idle", "1s"]).finish().exits(0).events("ended")[0]["reason"], "idle");
    shop.is_clean();

    shop.runpod.account().server = Server::Busy;
    let ran = shop.provision(&["-y", "--json", "--idle", "1ms", "--max-cost", "0.0002"]).exits(0);
    assert_eq!(ran.events("ended")[0]["reason"], "max_cost");
    assert!(ran.events("destroyed")[0]["cost"].as_f64().unwrap() >= 0.0002);
    shop.is_clean();
}

#[test]
fn every_failure_destroys_the_pod() {
    let shop = Shop::new();
    let fails = |flags: &[&str], why: &str| {
        shop.provision(&[&["-y"], flags].concat()).exits(1).says(why).says("is destroyed. It cost");
        shop.is_clean();
    };
    shop.runpod.account().server = Server::Keyless;
    fails(&[], "does not ask for its key");
    shop.runpod.account().server = Server::Loading;
    fails(&["--start-timeout", "300ms"], "did not start");
    shop.runpod.account().surcharge = 0.5;
    fails(&[], "charges $0.90 an hour");

    let shop = Shop::new();
    let live = shop.rent(&[]);
    shop.runpod.account().pods[OTHERS.len()]["status"] = "EXITED".into();
    live.finish().exits(1).says("EXITED");
    let live = shop.rent(&["--idle", "5s"]);
    shop.runpod.account().server = Server::Loading;
    live.finish().exits(1).says("stopped answering");
    shop.is_clean();
}

#[test]
fn a_create_is_never_sent_twice() {
    let shop = Shop::new();
    shop.runpod.account().faults = vec![(CREATE, Fault::Status(400))];
    shop.provision(&["-y"]).exits(1).says("nothing was rented").says("no capacity");
    shop.runpod.account().faults = vec![(CREATE, Fault::Lost)];
    shop.rent(&[]).signal(Signal::INT).exits(130);
    assert_eq!(shop.runpod.count(CREATE), 2);
    shop.is_clean();
}

#[test]
fn a_destroy_is_tried_until_the_pod_is_seen_to_be_gone() {
    let shop = Shop::new();
    let live = shop.rent(&[]);
    shop.runpod.account().faults = [500, 200, 404].map(|status| ("DELETE", Fault::Status(status))).into();
    live.signal(Signal::INT).exits(130);
    assert_eq!(shop.runpod.count("DELETE"), 4);
    shop.is_clean();

    let live = shop.rent(&[]);
    shop.runpod.account().faults = vec![("DELETE", Fault::Status(403))];
    live.signal(Signal::INT).exits(1).says("may still cost money").says("--reconcile");
    shop.provision(&["--reconcile"]).exits(0);
    shop.is_clean();
}

#[test]
fn reconcile_destroys_only_what_this_users_dead_processes_left() {
    let shop = Shop::new();
    shop.rent(&[]).signal(Signal::KILL);
    shop.provision(&[]).exits(6).says("left over from a crash, and costs $0.40 an hour");
    let live = shop.rent(&[]);
    let before = shop.runpod.names();
    shop.provision(&["--reconcile", "--dry-run"]).exits(0).says("would be destroyed");
    shop.provision(&["--reconcile", "training"]).exits(2).says("no pod `training` that foxden tagged");
    assert_eq!(shop.runpod.names(), before);

    shop.provision(&["--reconcile"]).exits(0).says("is destroyed").says("is in use").says("another user or machine");
    assert_eq!(shop.runpod.names(), [&before[..3], &before[4..]].concat());
    shop.provision(&["--reconcile", OTHERS[2], &before[4]]).exits(0);
    assert_eq!(shop.runpod.names(), [&before[..2], &before[4..]].concat());
    live.signal(Signal::TERM).exits(130);
    assert_eq!(std::fs::read_dir(shop.den.home.join("state/rentals")).unwrap().count(), 1, "only `locks` stays");
}

/// Stops a whole rental at each of its requests in turn, both before and after the request takes effect.
fn stop_at_every_step(stop: impl Fn(&Shop, Live)) {
    for point in (1..).flat_map(|number| [(number, false), (number, true)]) {
        let shop = Shop::new();
        shop.runpod.account().stall = Some(point);
        let live = Live::new(&mut shop.command(&["-y", "--idle", "1ms"]));
        eventually("it reaches the step", || shop.runpod.account().is_stalled);
        let calls = shop.runpod.account().calls.clone();
        stop(&shop, live);
        shop.is_clean();
        assert!(shop.runpod.count(CREATE) <= 1);
        if point.1 && calls.iter().rev().skip(1).any(|call| call.starts_with("DELETE")) {
            return;
        }
    }
}

#[test]
fn after_a_kill_at_any_step_reconcile_leaves_no_pod() {
    stop_at_every_step(|shop, live| {
        live.signal(Signal::KILL);
        // The first comes too early for a pod whose creation is still under way.
        shop.provision(&["--reconcile"]).exits(0);
        shop.runpod.account().stall = None;
        eventually("the last request takes effect", || shop.runpod.account().in_hand == 0);
        shop.provision(&["--reconcile"]).exits(0);
    });
}

#[test]
fn a_signal_at_any_step_leaves_no_pod() {
    stop_at_every_step(|shop, live| {
        std::thread::scope(|scope| {
            scope.spawn(|| live.signal(Signal::TERM));
            // Whichever of the signal and the answer comes first, the pod must go.
            std::thread::sleep(std::time::Duration::from_millis(50));
            shop.runpod.account().stall = None;
        });
    });
}
