//! `inferload run -h`: the flags that most people need, on one screen.

use clap::Command;

/// The flags to show, with their help text. The short name and the value name come from the flag's
/// definition.
const FLAGS: [(&str, &str); 12] = [
    ("url", "The server, such as localhost:8000"),
    ("sim", "Measure the built-in simulated server instead"),
    ("concurrency", "Requests in flight: 1,8,64, or auto"),
    ("rate", "Requests per second: 5,10, or auto"),
    ("input-tokens", "Prompt lengths: 512, 2k or 1k..4k [default: 512]"),
    ("output-tokens", "Reply lengths [default: 128]"),
    ("dataset", "Your own prompts; or builtin, or agent"),
    ("slo", "Limits to meet, such as ttft.p99=2s,per-user=30"),
    ("requests", "Requests at each level [default: enough for ±3%]"),
    ("model", "The model to ask for [default: the server's first]"),
    ("api-key", "The server's key [default: OPENAI_API_KEY]"),
    ("out", "The folder for the results and report.html"),
];

const OPENING: &str = "\
Measure a server. Lists of values make a sweep

Usage: inferload run [OPTIONS] [PLAN] [-- COMMAND THAT STARTS THE SERVER]
";

const CLOSING: &str = "
Examples:
  inferload run --sim -c 1,8,64,256
  inferload run --url localhost:8000 -c auto --slo ttft.p99=2s,per-user.p90=30
  inferload run --url localhost:8000 --dataset builtin -c 1,8 -o results/first
--help lists every flag. The flags of vllm bench serve work too.
";

const FLAG_WIDTH: usize = 25;

/// `run` is the parser of the `run` command.
pub fn text(run: &Command) -> String {
    let mut text = OPENING.to_owned();
    for (name, help) in FLAGS {
        let flag =
            run.get_arguments().find(|it| it.get_long() == Some(name)).expect("it is one of run's");
        let short = flag.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
        let value = flag
            .get_value_names()
            .filter(|_| flag.get_action().takes_values())
            .map_or("", |names| &names[0]);
        text += &format!("  {:FLAG_WIDTH$}{help}\n", format!("{short}--{name} {value}"));
    }
    text + CLOSING
}
