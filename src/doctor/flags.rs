//! What to change on each kind of server, for each thing that can be amiss.

/// Something that a server's settings can mend. It is an index into a row of [`FLAGS`].
#[derive(Clone, Copy)]
pub enum Fault {
    Window,
    Slots,
    Cache,
    CacheReport,
    Tools,
}

/// The window to ask for, which is twice the least that an agent works well in.
pub const WINDOW: u64 = 32_768;

#[rustfmt::skip]
const FLAGS: &[(&str, [&str; 5])] = &[
    ("llama.cpp", [
        "-np {agents} -c {total}",
        "-np {agents} -c {total}",
        "--cache-prompt --swa-full",
        "",
        "--jinja, with a model made for tools or --chat-template-file FILE",
    ]),
    ("vLLM", [
        "--max-model-len {window}",
        "leave out --max-num-seqs, or set it to {agents} or more",
        "--enable-prefix-caching",
        "--enable-prompt-tokens-details",
        "--enable-auto-tool-choice --tool-call-parser PARSER (hermes, qwen3_coder, ... as the model's card says)",
    ]),
    ("SGLang", [
        "--context-length {window}",
        "leave out --max-running-requests, or set it to {agents} or more",
        "leave out --disable-radix-cache",
        "--enable-cache-report",
        "--tool-call-parser PARSER (as the model's card says)",
    ]),
    ("Ollama", [
        "`context_length = {window}` in foxden's config, with a model trained for that",
        "OLLAMA_NUM_PARALLEL={agents} for `ollama serve`, and `slots = {agents}` in foxden's config",
        "OLLAMA_KEEP_ALIVE=1h for `ollama serve`",
        "",
        "`ollama pull` a model that lists the `tools` capability",
    ]),
    ("LM Studio", [
        "lms load MODEL --context-length {total}",
        "raise Max Concurrent Predictions to {agents} in the model's load settings",
        "",
        "",
        "load a model marked for tool use",
    ]),
];

const ANY_SERVER: [&str; 5] = [
    "give the server a window of {window}, and set `context_length` to it",
    "let the server run {agents} requests at once",
    "turn on the server's prefix cache",
    "",
    "turn on the server's tool calling, with a model made for it",
];

/// The change that mends `fault` for a swarm of `agents`, if there is one.
pub fn remedy(server: &str, fault: Fault, agents: usize) -> Option<String> {
    let row = FLAGS.iter().find(|(name, _)| *name == server).map_or(&ANY_SERVER, |(_, row)| row);
    let numbers = [("{agents}", agents as u64), ("{window}", WINDOW), ("{total}", WINDOW * agents as u64)];
    let fill = |text: String, (name, number): &(&str, u64)| text.replace(name, &number.to_string());
    Some(numbers.iter().fold(row[fault as usize].into(), fill)).filter(|text| !text.is_empty())
}
