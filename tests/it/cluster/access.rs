//! Who may use a broker, and how it is reached.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use super::rig::*;
use crate::support::*;

const PASSWORD: &str = "s3cret+pass/word";
const IN_URL: &str = "fox:s3cret+pass%2Fword@";

#[test]
fn off_loopback_both_credentials_and_tls_are_needed() {
    let den = Den::repo(&[]);
    for url in ["nats://far.invalid", "tls://far.invalid:4222", "nats://fox:s3cret@far.invalid", "127.0.0.1.invalid"] {
        for args in [swarm(&["--nats", url]), vec!["worker", "--nats", url]] {
            let ran = den.foxden(&args).exits(2).says("needs both TLS and credentials");
            assert!(!ran.text.contains("s3cret"), "{}", ran.text);
        }
    }
    for url in ["http://fox:s3cret@localhost", "nats://s3cret/x@localhost", "nats://fox:s3cret#@localhost", ""] {
        let ran = den.foxden(&["worker", "--nats", url]).exits(2).says("takes one address");
        assert!(!ran.text.contains("s3cret"), "{}", ran.text);
    }
    den.foxden(&["worker"]).exits(2).says("--nats URL");
}

#[test]
fn a_broker_that_is_gone_or_lacks_jetstream_is_named() {
    let Some(mut nats) = Nats::with("127.0.0.1", &[]) else { return };
    let den = Den::repo(&[]);
    den.foxden(&swarm(&nats.flag())).exits(2).says("offers no JetStream");
    nats.restart(|nats| drop(den.foxden(&["worker", "--nats", &nats.url]).exits(1).says("cannot reach a NATS server")));
}

#[test]
fn a_token_or_an_nkey_opens_the_broker() {
    // A pair that was made for this test.
    let (seed, public) = (
        "SUACXWAHMP2IJF26KQIAX7WGS6E26H27ATX6B6BA2ZQEPH3ONXMPH2IQDQ",
        "UA2ILRZ46E3G4AKJ3JUMQ6A77TJ4IJFJIYJEFK6E4ZKAEFFBMZTPJ6VH",
    );
    let (den, model) = (Den::folder(&[("seed.nk", seed)]), Model::steps(Vec::new()));
    den.write("nats.conf", format!("authorization {{ users = [{{ nkey: {public} }}] }}"));
    let [seed, conf] = ["seed.nk", "nats.conf"].map(|name| den.root.join(name).to_str().unwrap().to_owned());
    let Some(nats) = Nats::with("127.0.0.1", &["-js", "-c", &conf]) else { return };
    Daemon::worker("one", &model, &["--nats", &nats.url, "--nats-creds", &seed]);

    let Some(nats) = Nats::with("127.0.0.1", &["-js", "--auth", "s3cret"]) else { return };
    den.with(&model, &["worker", "--nats", &nats.url]).exits(2).says("refused the credentials");
    let worker = Daemon::worker("one", &model, &["--nats", &format!("s3cret@localhost:{}", nats.port)]);
    assert!(!worker.log().contains("s3cret"));
}

#[test]
fn a_run_says_that_it_has_no_workers_and_names_one_of_another_version() {
    let Some(nats) = Nats::start() else { return };
    let (den, head) = (project(15), leader(&["a"]));
    let mut run = den.start(&head, &swarm(&nats.flag()));
    until(&mut run, "no workers");

    let mut old = TcpStream::connect(("127.0.0.1", nats.port)).unwrap();
    write!(old, "CONNECT {{}}\r\nSUB foxden.calls 1\r\n").unwrap();
    let call = BufReader::new(&old).lines().map(Result::unwrap).find(|line| line.starts_with("MSG ")).unwrap();
    let (inbox, hello) = (call.split(' ').nth(3).unwrap(), r#"{"name":"attic","version":"0.0.1"}"#);
    write!(old, "PUB {inbox} {}\r\n{hello}\r\n", hello.len()).unwrap();
    until(&mut run, "refused the worker attic: it is foxden 0.0.1");

    let hands = marker("once", None);
    let worker = Daemon::worker("new", &hands, &nats.flag());
    run.finish().exits(0);
    write!(old, "PUB foxden.calls {}\r\n{hello}\r\n", hello.len()).unwrap();
    worker.wait_for("cannot work for run attic");
}

/// The test runs itself again in namespaces of its own, where it may make and cut links.
#[cfg(target_os = "linux")]
#[test]
fn with_tls_and_a_password_a_cut_link_between_namespaces_is_survived() {
    use std::os::fd::AsFd;

    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

    const INSIDE: &str = "INSIDE_TEST_NAMESPACE";
    let sh = |den: &Den, script: &str| {
        Ran::from(Command::new("sh").args(["-ec", script]).current_dir(&den.root).output().unwrap()).exits(0)
    };
    if std::env::var_os(INSIDE).is_none() {
        if ["nats-server", "unshare", "ip", "openssl"].into_iter().all(|program| installed(program).is_some()) {
            let mut again = Command::new("unshare");
            again.args(["--map-root-user", "--net"]).arg(std::env::current_exe().unwrap());
            again.args(["--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1");
            Ran::from(again.output().unwrap()).exits(0).says("1 passed");
        }
        return;
    }
    let (den, keys, hold) = (project(3), Den::folder(&[]), Hold::default());
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:10.9.0.1 -addext basicConstraints=CA:FALSE";
    sh(&keys, &format!("{request} -subj /CN=ca -keyout ca.key -out ca.pem"));
    sh(&keys, &format!("{request} -subj /CN=nats -keyout key.pem -out cert.pem {leaf}"));
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| format!("{}/{name}.pem", keys.root.display()));

    // This process keeps the far namespace alive, until its input is closed.
    let mut far = Command::new("unshare");
    far.args(["--net", "sh", "-c", "echo; read _"]).stdin(std::process::Stdio::piped());
    let mut far = far.stdout(std::process::Stdio::piped()).spawn().unwrap();
    BufReader::new(far.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    sh(&keys, &format!("ip link set lo up; ip link add name near type veth peer name far netns {}", far.id()));
    sh(&keys, "ip address add 10.9.0.1/24 dev near; ip link set near up");

    let tls = ["-js", "--tls", "--tlscert", &cert, "--tlskey", &key];
    let open = Nats::with("10.9.0.1", &tls).unwrap();
    let url = |nats: &Nats| format!("tls://{IN_URL}10.9.0.1:{}", nats.port);
    den.foxden(&["worker", "--nats", &url(&open), "--nats-ca", &ca]).exits(2).says("asks for no credentials");
    let nats = Nats::with("10.9.0.1", &[&tls[..], &["--user", "fox", "--pass", PASSWORD]].concat()).unwrap();
    let url = url(&nats);
    let access = ["--nats", &url, "--nats-ca", &ca];
    let start_far = || {
        let namespace = std::fs::File::open(format!("/proc/{}/ns/net", far.id())).unwrap();
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        sh(&keys, "ip link set lo up; ip address add 10.9.0.2/24 dev far; ip link set far up");
        let hands = marker("far", Some(&hold));
        (Daemon::worker("far", &hands, &access), hands)
    };
    let (cut_off, _hands) = std::thread::scope(|scope| scope.spawn(start_far).join().unwrap());

    let (head, hands) = (leader(&["a"]), marker("near", None));
    let run = den.start(&head, &swarm(&access));
    hold.wait_for(1);
    sh(&keys, "ip link set near down");
    hold.release();
    let near = Daemon::worker("near", &hands, &access);
    let ran = run.finish().exits(0);
    assert_eq!((den.read("a.txt"), landed(&den)), ("near\n".into(), vec!["a".into()]));
    assert!(![ran.text, near.log(), journal(&den, &["--json"]).text].concat().contains("s3cret"));

    drop(near);
    sh(&keys, "ip link set near up");
    cut_off.wait_for("dropped a task");
    let next = project(15);
    next.with(&head, &swarm(&access)).exits(0);
    assert_eq!(next.read("a.txt"), "far\n");
    drop(far.stdin.take());
    far.wait().unwrap();
}
