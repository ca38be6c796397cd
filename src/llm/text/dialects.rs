//! The markers with which model families write calls and reasoning.

/// What may come before a call of any shape.
#[rustfmt::skip]
pub(super) const OPENERS: &[&str] = &[
    "<tool_call>", "<tool_calls>", "<function_call>", "<function_calls>", "<tool_use>", // Hermes, Qwen, GLM
    "[TOOL_CALLS]", // Mistral
    "[TOOL_REQUEST]", // LM Studio
    "<|python_tag|>", // Llama
    "<|tool_call_start|>", // LFM
    "<|tool_calls_section_begin|>", "<|tool_call_begin|>", // Kimi
    "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜DSML｜function_calls>", "<｜DSML｜tool_calls>", // DeepSeek
    "<|tool_call>", "<start_function_call>", // Gemma
    "<minimax:tool_call>", "]<]minimax[>[<tool_call>", "<seed:tool_call>", // MiniMax, Seed
    "<|channel|>commentary to=", "<|channel|>analysis to=", "commentary to=functions.", // Harmony
    "<|start|>assistant to=", "<|start|>assistant<|channel|>commentary to=",
];

/// What may come after one.
#[rustfmt::skip]
pub(super) const CLOSERS: &[&str] = &[
    "</tool_call>", "</tool_calls>", "</function_call>", "</function_calls>", "</tool_use>", "</function>",
    "[END_TOOL_REQUEST]", "<|eom_id|>", "<|eot_id|>", "<|im_end|>", "<|tool_call_end|>", "<|tool_calls_section_end|>",
    "<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>", "</｜DSML｜function_calls>", "</｜DSML｜tool_calls>",
    "<tool_call|>", "<end_function_call>", "<turn|>", "</minimax:tool_call>", "]<]minimax[>[</tool_call>",
    "</seed:tool_call>", "<|call|>",
];

/// What may stand before a tool's name.
pub(super) const BEFORE_NAME: &[&str] = &["function<｜tool▁sep｜>", "call:", "functions."];

/// What may stand between a tool's name and its arguments.
#[rustfmt::skip]
pub(super) const BEFORE_ARGUMENTS: &[&str] = &[
    "[ARGS]", "<|tool_call_argument_begin|>", "<｜tool▁sep｜>", "<|channel|>", "commentary", "<|constrain|>", "json",
    "<|message|>",
];

/// What opens and closes a string in which nothing is escaped.
pub(super) const RAW_QUOTES: &[&str] = &["<|\"|>", "<escape>"];

/// What opens and closes reasoning.
pub(super) const THOUGHTS: &[(&str, &str)] = &[
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel|>analysis<|message|>", "<|end|>"),
    ("<|channel>thought", "<channel|>"),
];

/// Blocks whose content is not the model's own act.
pub(super) const QUOTED: &[(&str, &str)] =
    &[("<tool_response>", "</tool_response>"), ("<tool_result>", "</tool_result>")];

/// Control tokens that say nothing.
#[rustfmt::skip]
pub(super) const NOISE: &[&str] = &[
    "<|start|>assistant<|channel|>final<|message|>", "<|channel|>final<|message|>", "<|channel|>commentary<|message|>",
    "<|return|>", "<|end|>",
];

/// A way of writing each argument between tags.
pub(super) struct Tags {
    /// Comes before the tool's name.
    pub call: &'static str,
    /// Comes before an argument's name.
    pub key: &'static str,
    /// Comes before its value.
    pub value: &'static str,
    /// Comes after its value; `{}` stands for its name.
    pub value_end: &'static str,
    pub call_end: &'static str,
    /// Whether values stand on lines of their own.
    pub padded: bool,
}

pub(super) const TAGS: &[Tags] = &[
    Tags {
        call: "<function=",
        key: "<parameter=",
        value: ">",
        value_end: "</parameter>",
        call_end: "</function>",
        padded: true,
    },
    Tags {
        call: "<invoke name=",
        key: "<parameter name=",
        value: ">",
        value_end: "</parameter>",
        call_end: "</invoke>",
        padded: false,
    },
    Tags {
        call: "<｜DSML｜invoke name=",
        key: "<｜DSML｜parameter name=",
        value: ">",
        value_end: "</｜DSML｜parameter>",
        call_end: "</｜DSML｜invoke>",
        padded: false,
    },
    Tags {
        call: "]<]minimax[>[<invoke name=",
        key: "]<]minimax[>[<",
        value: ">",
        value_end: "]<]minimax[>[</{}>",
        call_end: "]<]minimax[>[</invoke>",
        padded: false,
    },
];

/// GLM's tags, which follow a bare name.
pub(super) const AFTER_NAME: Tags = Tags {
    call: "<tool_call>",
    key: "<arg_key>",
    value: "<arg_value>",
    value_end: "</arg_value>",
    call_end: "</tool_call>",
    padded: false,
};
