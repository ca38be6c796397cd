use std::{
    collections::HashMap,
    fs,
    io::Cursor,
    sync::{Arc, Mutex},
    time::Duration,
};

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::{
    hub::Download,
    machine::{Layout, Shape},
    server::Process,
    *,
};
use crate::config::Secret;

const GIB: u64 = 1 << 30;
const LAPTOP: Machine = Machine { ram: 16 * GIB, vram: None, cores: 2 };
const QWEN: &str = "Qwen3.5-2B-Q4_K_M.gguf";

/// Unwraps something that a test needs, or skips the test. In CI, nothing may be missing.
macro_rules! need {
    ($found:expr, $what:literal) => {
        match $found {
            Ok(found) => found,
            Err(_) => {
                crate::available(false, $what);
                return;
            }
        }
    };
}

/// A hub that serves files by their last name and refuses others, and a cache to download them into.
struct Fixture {
    site: Arc<Mutex<Site>>,
    endpoint: String,
    cache: TempDir,
    told: Mutex<Vec<Event>>,
}

#[derive(Default)]
struct Site {
    files: HashMap<&'static str, Vec<u8>>,
    /// Bytes of a body after which the connection breaks.
    cut: Option<usize>,
    /// The offset past which nothing is sent.
    wall: Option<usize>,
    ignores_ranges: bool,
    /// The head of each request.
    requests: Vec<String>,
}

impl Site {
    fn answer(&mut self, head: String) -> Vec<u8> {
        let file = head.split(' ').nth(1).and_then(|path| path.rsplit('/').next()).unwrap().to_owned();
        let range = head.lines().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-')?.parse().ok());
        self.requests.push(head);
        let Some(body) = self.files.get(file.as_str()) else {
            return b"HTTP/1.1 403 Forbidden\r\nconnection: close\r\ncontent-length: 0\r\n\r\n".into();
        };
        let (status, from) = range.filter(|_| !self.ignores_ranges).map_or((200, 0), |from| (206, from));
        let (length, tag) = (body.len() - from, crate::config::digest(body));
        let to = self.cut.map_or(body.len(), |cut| from + cut).min(self.wall.unwrap_or(body.len()));
        let head =
            format!("HTTP/1.1 {status} OK\r\nconnection: close\r\netag: {tag}\r\ncontent-length: {length}\r\n\r\n");
        [head.as_bytes(), &body[from..to]].concat()
    }
}

impl Fixture {
    async fn serving(files: impl IntoIterator<Item = (&'static str, Vec<u8>)>) -> Self {
        let site = Arc::new(Mutex::new(Site { files: files.into_iter().collect(), ..Site::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let served = site.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut head).await.unwrap() > 2 {}
                let answer = served.lock().unwrap().answer(head);
                let _ = stream.write_all(&answer).await;
            }
        });
        Self { site, endpoint, cache: tempdir().unwrap(), told: Mutex::default() }
    }

    fn site(&self) -> std::sync::MutexGuard<'_, Site> {
        self.site.lock().unwrap()
    }

    fn hub(&self) -> Hub {
        Hub { endpoint: self.endpoint.clone(), token: Some(Secret("hf_test".into())) }
    }

    async fn find(&self, wanted: Option<&str>) -> anyhow::Result<PathBuf> {
        let program = &which::which("llama-server").unwrap_or("/bin/sh".into());
        let show = &|event| self.told.lock().unwrap().push(event);
        let store = Store { folder: self.cache.path().into(), hub: self.hub(), program, show };
        find_model(wanted, &LAPTOP, &store).await
    }

    async fn fetch(&self, copies: u64) -> anyhow::Result<Vec<u8>> {
        let folder = self.cache.path();
        self.hub().fetch(&Download { repo: "a/b", file: "file", folder, copies, progress: &|_, _| () }).await?;
        Ok(fs::read(folder.join("file"))?)
    }

    fn notes(&self) -> String {
        format!("{:?}", self.told.lock().unwrap())
    }
}

/// The header of a model shaped like Qwen3.5-2B.
fn hybrid() -> Vec<u8> {
    let mut header = gguf::Header::default();
    header.set("general.architecture", "qwen35");
    header.set("tokenizer.ggml.tokens", vec!["a", "bc"]);
    header.set("qwen35.block_count", 24_u32);
    header.set("qwen35.context_length", 262_144_u32);
    header.set("qwen35.embedding_length", 2048_u32);
    header.set("qwen35.attention.head_count", 8_u32);
    header.set("qwen35.attention.head_count_kv", vec![0, 2, 0]);
    header.set("qwen35.attention.key_length", 256_u32);
    header.set("qwen35.full_attention_interval", 4_u32);
    header.finish()
}

/// The files of a one-layer llama checkpoint.
fn checkpoint() -> [(&'static str, Vec<u8>); 4] {
    let layer = |name| format!("model.layers.0.{name}");
    let vectors = [layer("input_layernorm"), layer("post_attention_layernorm"), "model.norm".into()];
    let attention = ["q", "k", "v", "o"].map(|name| format!("model.layers.0.self_attn.{name}_proj"));
    let others = [layer("mlp.up_proj"), layer("mlp.down_proj"), layer("mlp.gate_proj"), "model.embed_tokens".into()];
    let matrices = attention.into_iter().chain(others).map(|name| (name, vec![32, 32]));
    let (mut index, mut end) = (json!({"__metadata__": {"format": "pt"}}), 0);
    for (name, shape) in vectors.into_iter().map(|name| (name, vec![32])).chain(matrices) {
        let start = end;
        end += 2 * shape.iter().product::<usize>();
        index[name + ".weight"] = json!({"dtype": "BF16", "shape": shape, "data_offsets": [start, end]});
    }
    let index = index.to_string().into_bytes();
    let config = json!({
        "model_type": "llama", "num_hidden_layers": 1, "max_position_embeddings": 512, "hidden_size": 32,
        "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2, "rms_norm_eps": 1e-5,
        "rope_theta": 10000, "bos_token_id": 0, "eos_token_id": 0,
    });
    let vocab: HashMap<_, _> = (0..32).map(|id| (format!("t{id}"), id)).collect();
    let tokenizer = json!({"model": {"vocab": vocab, "merges": ["t 1"]}, "added_tokens": [{"id": 0}]});
    [
        ("config.json", config.to_string().into()),
        ("tokenizer.json", tokenizer.to_string().into()),
        ("tokenizer_config.json", br#"{"chat_template": "chatml"}"#.into()),
        ("model.safetensors", [(index.len() as u64).to_le_bytes().into(), index, vec![0x3c; end]].concat()),
    ]
}

#[test]
fn a_machine_gets_the_best_model_that_it_holds_and_runs_quickly() {
    for (ram, vram, cores, expected) in [
        (64, Some(32), 16, "qwen3.5-35b-a3b"),
        (64, Some(24), 16, "qwen3.5-27b"),
        (32, Some(12), 8, "qwen3.5-9b"),
        (16, Some(8), 8, "qwen3.5-4b"),
        (16, Some(4), 8, "qwen3.5-2b"),
        (64, None, 16, "qwen3.5-35b-a3b"),
        (32, None, 64, "qwen3.5-4b"),
        (256, None, 2, "qwen3.5-2b"),
        (2, None, 8, "qwen3.5-2b"),
    ] {
        let machine = Machine { ram: ram * GIB, vram: vram.map(|vram| vram * GIB), cores };
        assert_eq!(catalog::recommended(&machine).name, expected, "{machine:?}");
    }
    assert_eq!(models().filter(|model| model.recommended).count(), 1);
}

#[test]
fn slots_shrink_and_then_go_as_memory_runs_out() {
    let shape = Shape { weights: 2 * GIB, token_bytes: 192 << 10, window: 8192 };
    let layout = |ram| Machine { ram: ram * GIB, ..LAPTOP }.layout(&shape, 4);
    let expected = [(4, 8192), (4, 4864), (2, 5632), (1, 4096)].map(|(slots, window)| Layout { slots, window });
    assert_eq!([24, 12, 9, 1].map(layout), expected);
}

#[test]
fn a_gpu_is_not_counted_when_the_program_lists_none() {
    assert_eq!(Machine { vram: Some(24 * GIB), ..LAPTOP }.as_seen_by(Path::new("true")).vram, None);
}

#[test]
fn a_hybrid_model_is_charged_only_for_its_attention_layers() {
    let shape = gguf::read_shape(7, Cursor::new(hybrid())).unwrap();
    assert_eq!(shape, Shape { weights: 7, token_bytes: 12 << 10, window: 262_144 });
}

#[test]
fn the_halves_of_each_head_are_interleaved() {
    let (rows, mut out) = ((0..8).flat_map(|row| [row; 2]).collect::<Vec<u8>>(), Vec::new());
    convert::interleave(&rows[..], 8, 1, 2, &mut out).unwrap();
    assert_eq!(out.iter().step_by(2).collect::<Vec<_>>(), [&0, &2, &1, &3, &4, &6, &5, &7]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_header_is_refused_or_gives_a_usable_layout(
        damage in vec((0..hybrid().len(), any::<u8>()), 1..4),
        agents in 0..100_usize,
    ) {
        let mut bytes = hybrid();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        if let Ok(shape) = gguf::read_shape(GIB, Cursor::new(bytes)) {
            let Layout { slots, window } = LAPTOP.layout(&shape, agents);
            prop_assert!((1..=agents.max(1) as u64).contains(&slots) && (1..=shape.window).contains(&window));
            prop_assert!(slots == 1 || slots * window * shape.token_bytes < LAPTOP.ram);
        }
    }
}

#[tokio::test]
async fn a_missing_program_is_reported_before_anything_is_downloaded() {
    let home = tempdir().unwrap();
    let settings = EngineSettings { program: Some(home.path().join("absent")), ..EngineSettings::default() };
    let error = prepare(&settings, &Dirs::under(home.path()), &|told| panic!("{told:?}")).await.unwrap_err();
    assert!(error.to_string().contains("point it at llama-server"), "{error}");
}

#[tokio::test]
async fn the_size_is_said_first_and_the_cache_then_needs_no_network() {
    let fixture = Fixture::serving([(QWEN, hybrid())]).await;
    let path = fixture.find(None).await.unwrap();
    assert_eq!(fixture.find(None).await.unwrap(), path);
    assert_eq!(fs::read(path).unwrap(), hybrid());
    let told = fixture.told.lock().unwrap();
    assert!(matches!(&told[0], Event::Note { text } if text.contains("qwen3.5-2b (1.28 GB)")), "{told:?}");
    let total = hybrid().len() as u64;
    assert_eq!(told[1..], [Event::Downloading { name: "qwen3.5-2b".into(), done: total, total }]);
    let [request] = &fixture.site().requests[..] else { panic!("more than one request") };
    assert!(request.starts_with("GET /unsloth/Qwen3.5-2B-GGUF/resolve/main/") && request.contains("Bearer hf_test"));
}

#[tokio::test]
async fn two_users_of_one_cache_download_once() {
    let fixture = Fixture::serving([(QWEN, hybrid())]).await;
    let (first, second) = tokio::join!(fixture.find(None), fixture.find(None));
    assert_eq!(first.unwrap(), second.unwrap());
    assert_eq!(fixture.site().requests.len(), 1);
    assert!(fixture.notes().contains("Waiting for another foxden"));
}

#[tokio::test]
async fn a_refused_default_gives_way_to_a_converted_smollm() {
    need!(which::which("llama-server"), "llama-server");
    let fixture = Fixture::serving(checkpoint()).await;
    let path = fixture.find(None).await.unwrap();
    assert!(matches!(gguf::shape(&path).unwrap(), Shape { token_bytes: 128, window: 512, .. }));
    assert!(fixture.notes().contains("403 Forbidden") && fixture.notes().contains("Using smollm2-1.7b instead"));
    assert!(!path.with_extension("partial").exists());
    fixture.site().requests.clear();
    assert_eq!(fixture.find(None).await.unwrap(), path);
    assert!(fixture.site().requests.is_empty());
}

#[tokio::test]
async fn a_named_model_is_never_swapped_for_another() {
    let fixture = Fixture::serving(checkpoint()).await;
    assert!(format!("{:#}", fixture.find(Some("Qwen3.5-9B")).await.unwrap_err()).contains("403"));
    assert!(fixture.find(Some("llama")).await.unwrap_err().to_string().contains("one of qwen3.5-35b-a3b, "));
}

#[tokio::test]
async fn a_page_served_in_place_of_a_model_is_not_kept() {
    let fixture = Fixture::serving([(QWEN, b"<html>Sign in to this network</html>".into())]).await;
    assert!(format!("{:#}", fixture.find(Some("qwen3.5-2b")).await.unwrap_err()).contains("not a usable GGUF"));
    fixture.site().files.insert(QWEN, hybrid());
    assert_eq!(fs::read(fixture.find(Some("qwen3.5-2b")).await.unwrap()).unwrap(), hybrid());
}

#[test]
fn a_checkpoint_that_is_cut_short_is_refused() {
    let folder = tempdir().unwrap();
    for (file, mut bytes) in checkpoint() {
        bytes.truncate(bytes.len() - usize::from(file == convert::WEIGHTS));
        fs::write(folder.path().join(file), bytes).unwrap();
    }
    let error = convert::convert("tiny", folder.path(), &folder.path().join("out")).unwrap_err();
    assert_eq!(error.to_string(), "model.embed_tokens.weight is cut short");
}

#[tokio::test]
async fn broken_connections_are_resumed() {
    let fixture = Fixture::serving([("file", b"0123456789".into())]).await;
    fixture.site().cut = Some(4);
    assert_eq!(fixture.fetch(1).await.unwrap(), b"0123456789");
    assert_eq!(fixture.site().requests.len(), 3);
}

#[tokio::test]
async fn a_download_starts_over_when_the_file_changed_or_cannot_be_resumed() {
    for (body, ignores_ranges) in [(b"abcdefghij", false), (b"0123456789", true)] {
        let fixture = Fixture::serving([("file", b"0123456789".into())]).await;
        fixture.site().wall = Some(4);
        assert!(fixture.fetch(1).await.unwrap_err().to_string().contains("running again resumes it"));
        *fixture.site() = Site { files: [("file", body.into())].into(), ignores_ranges, ..Site::default() };
        assert_eq!(fixture.fetch(1).await.unwrap(), body);
    }
}

#[tokio::test]
async fn a_download_that_the_disk_cannot_hold_is_not_begun() {
    let fixture = Fixture::serving([("file", b"0123456789".into())]).await;
    assert!(fixture.fetch(u64::MAX).await.unwrap_err().to_string().contains("make room"));
    assert_eq!(fs::read_dir(fixture.cache.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_process_outlives_the_thread_that_spawned_it_but_not_its_tether() {
    let folder = tempdir().unwrap();
    let log = folder.path().join("log");
    let runtime = tokio::runtime::Handle::current();
    let spawner = std::thread::spawn(move || {
        let _entered = runtime.enter();
        Process::spawn(Path::new("sleep"), &log, |command| command.arg("600")).unwrap()
    });
    let process = spawner.join().unwrap();
    let mut child = {
        let mut process = process;
        assert!(tokio::time::timeout(Duration::from_millis(100), process.wait()).await.is_err());
        // Only the pipe is dropped here, which is all that happens when foxden is killed.
        process.child
    };
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&child.wait().await.unwrap()), Some(libc::SIGKILL));
}

#[tokio::test]
async fn a_server_that_cannot_start_is_quoted() {
    let program = need!(which::which("llama-server"), "llama-server");
    let folder = tempdir().unwrap();
    let model = folder.path().join("empty.gguf");
    fs::write(&model, hybrid()).unwrap();
    // A bad flag is reported directly. Other faults go through a logging thread, which an exit can cut short.
    let launch = Launch::new(program, model, LAPTOP, vec!["--no-such-flag".into()]).unwrap();
    let error = launch.start(1, &folder.path().join("logs/engine.log")).await.unwrap_err().to_string();
    assert!(error.starts_with("llama-server stopped") && error.contains("--no-such-flag"), "{error}");
}

#[tokio::test]
async fn a_real_server_answers_only_with_its_key_and_restarts_in_place() {
    need!(which::which("llama-server"), "llama-server");
    let model = Some(need!(std::env::var("FOXDEN_TEST_GGUF"), "FOXDEN_TEST_GGUF"));
    let home = tempdir().unwrap();
    let settings = EngineSettings { model, args: vec!["-t".into(), "1".into()], ..EngineSettings::default() };
    let launch = prepare(&settings, &Dirs::under(home.path()), &|_| ()).await.unwrap();
    let log = home.path().join("engine.log");
    let client = crate::llm::http_client().no_proxy().build().unwrap();

    let server = launch.start(3, &log).await.unwrap();
    let (chat, Secret(key)) = (format!("{}/chat/completions", server.url()), server.key());
    let props = client.get(server.url().replace("/v1", "/props")).bearer_auth(&key).send().await.unwrap();
    let props: Value = props.json().await.unwrap();
    assert_eq!((&props["total_slots"], &props["default_generation_settings"]["n_ctx"]), (&json!(3), &json!(8192)));
    let messages = json!([{"role": "user", "content": "What is the capital of France?"}]);
    let question = json!({"messages": messages, "temperature": 0, "max_tokens": 12});
    assert_eq!(client.post(&chat).json(&question).send().await.unwrap().status(), 401);
    drop(server);

    let _server = launch.start(1, &log).await.unwrap();
    let client = crate::llm::http_client().no_proxy().build().unwrap();
    let answer = client.post(&chat).bearer_auth(&key).json(&question).send().await.unwrap().text().await.unwrap();
    assert!(answer.contains("The capital of France is Paris."), "{answer}");
}
