//! What differs between servers and providers, as rows of data.

use super::wire::Wire;

/// How one kind of server wants to be spoken to. Fields that hold JSON are merged into the request.
#[derive(Debug)]
pub(super) struct Server {
    pub name: &'static str,
    pub wire: Wire,
    /// The `owned_by` that gives it away in its list of models.
    pub owner: Option<&'static str>,
    /// A provider's address, and the variable that holds its key.
    pub home: Option<(&'static str, &'static str)>,
    /// The window to assume when it does not say.
    pub window: u64,
    /// Its name for the output cap.
    pub cap_field: &'static str,
    /// The cap to send when none is set, where its own default is missing or too low.
    pub default_cap: Option<u64>,
    /// The names under which it takes reasoning back.
    pub reasoning_fields: &'static [&'static str],
    pub thinking_on: &'static str,
    pub thinking_off: &'static str,
    /// Its name for a cap on reasoning.
    pub budget_field: Option<&'static str>,
    pub always: &'static str,
    /// Whether it can hold a reply to a JSON schema. Providers are made to call the tool instead.
    pub schemas: bool,
    /// Whether it continues a final assistant turn.
    pub prefill: bool,
}

impl PartialEq for Server {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

pub(super) const GENERIC: Server = Server {
    name: "OpenAI-compatible",
    wire: Wire::OpenAi,
    owner: None,
    home: None,
    window: 32_768,
    cap_field: "max_tokens",
    // mlx-lm, which cannot be told from other servers, stops at 512 otherwise.
    default_cap: Some(8192),
    reasoning_fields: &[],
    thinking_on: r#"{"chat_template_kwargs": {"enable_thinking": true}}"#,
    thinking_off: r#"{"chat_template_kwargs": {"enable_thinking": false}}"#,
    budget_field: None,
    always: "{}",
    schemas: true,
    prefill: false,
};

const LOCAL: Server = Server { default_cap: None, reasoning_fields: &["reasoning_content"], ..GENERIC };

const PROVIDER: Server = Server {
    window: 128_000,
    default_cap: None,
    reasoning_fields: &["reasoning"],
    thinking_on: "{}",
    thinking_off: r#"{"reasoning_effort": "none"}"#,
    schemas: false,
    ..GENERIC
};

pub(super) const LLAMA_CPP: Server = Server {
    name: "llama.cpp",
    owner: Some("llamacpp"),
    budget_field: Some("thinking_budget_tokens"),
    always: r#"{"return_progress": true}"#,
    prefill: true,
    ..LOCAL
};

pub(super) const VLLM: Server = Server {
    name: "vLLM",
    owner: Some("vllm"),
    // The field was renamed, and each version ignores the other name.
    reasoning_fields: &["reasoning", "reasoning_content"],
    budget_field: Some("thinking_token_budget"),
    ..LOCAL
};

pub(super) const SGLANG: Server = Server {
    name: "SGLang",
    owner: Some("sglang"),
    thinking_on: r#"{"chat_template_kwargs": {"enable_thinking": true, "thinking": true}}"#,
    thinking_off: r#"{"chat_template_kwargs": {"enable_thinking": false, "thinking": false}}"#,
    ..LOCAL
};

pub(super) const LM_STUDIO: Server = Server {
    name: "LM Studio",
    owner: Some("organization_owner"),
    // What it gives a model that it loads on demand.
    window: 4096,
    thinking_on: "{}",
    thinking_off: PROVIDER.thinking_off,
    ..LOCAL
};

pub(super) const OLLAMA: Server = Server {
    name: "Ollama",
    wire: Wire::Ollama,
    // Room for an agent, in memory that a laptop has.
    window: 16_384,
    reasoning_fields: &["thinking"],
    thinking_on: r#"{"think": true}"#,
    thinking_off: r#"{"think": false}"#,
    always: r#"{"truncate": false, "shift": false}"#,
    // Only some of its templates continue a turn, and the others give no sign of having started a new one.
    prefill: false,
    ..LOCAL
};

pub(super) const ANTHROPIC: Server = Server {
    name: "Anthropic",
    wire: Wire::Anthropic,
    home: Some(("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY")),
    window: 200_000,
    default_cap: Some(32_000),
    thinking_off: r#"{"thinking": {"type": "disabled"}}"#,
    ..PROVIDER
};

pub(super) const SERVERS: &[Server] = &[
    GENERIC,
    LLAMA_CPP,
    VLLM,
    SGLANG,
    LM_STUDIO,
    OLLAMA,
    ANTHROPIC,
    Server {
        name: "OpenAI",
        home: Some(("https://api.openai.com/v1", "OPENAI_API_KEY")),
        cap_field: "max_completion_tokens",
        reasoning_fields: &[],
        thinking_on: r#"{"reasoning_effort": "medium"}"#,
        ..PROVIDER
    },
    Server {
        name: "Together",
        home: Some(("https://api.together.xyz/v1", "TOGETHER_API_KEY")),
        default_cap: Some(8192),
        thinking_on: r#"{"reasoning": {"enabled": true}}"#,
        thinking_off: r#"{"reasoning": {"enabled": false}}"#,
        ..PROVIDER
    },
    Server { name: "Cerebras", home: Some(("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY")), ..PROVIDER },
    Server {
        name: "Fireworks",
        home: Some(("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY")),
        default_cap: Some(8192),
        reasoning_fields: &["reasoning_content"],
        ..PROVIDER
    },
    Server { name: "Groq", home: Some(("https://api.groq.com/openai/v1", "GROQ_API_KEY")), ..PROVIDER },
    Server {
        name: "DeepSeek",
        home: Some(("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY")),
        default_cap: Some(8192),
        reasoning_fields: &["reasoning_content"],
        thinking_on: r#"{"thinking": {"type": "enabled"}}"#,
        thinking_off: ANTHROPIC.thinking_off,
        ..PROVIDER
    },
];

/// A part of a request that can be left out, or said another way, once a server has refused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Feature {
    Schemas,
    Tools,
    Prefill,
    Reasoning,
    Thinking,
    StreamUsage,
    Temperature,
    /// The older name of the output cap.
    MaxTokens,
    /// A system turn, and a user turn straight after a tool's result.
    FreeRoles,
}

/// How servers word a refusal of each feature.
#[rustfmt::skip]
pub(super) const REFUSALS: &[(Feature, &[&str])] = &[
    (Feature::Schemas, &["response_format", "json_schema", "json schema", "tool_choice", "grammar"]),
    (Feature::Tools, &[
        "support tool", "support function", "tool-call-parser", "auto-tool-choice", "requires --jinja", "tool use is",
        "tools is not", "tools are not", "tools not", "tool calling", "function calling",  ": tools",
        "'tools'", "\"tools\"", "`tools`",
    ]),
    (Feature::Prefill, &["prefill"]),
    (Feature::Reasoning, &["reasoning_content", "'reasoning'"]),
    (Feature::Thinking, &["thinking", "reasoning", "chat_template_kwargs"]),
    (Feature::StreamUsage, &["stream_options"]),
    (Feature::Temperature, &["temperature"]),
    (Feature::MaxTokens, &["use 'max_completion_tokens'"]),
    (Feature::FreeRoles, &["must alternate", "system role", "after role 'tool'", "only user and assistant"]),
];
