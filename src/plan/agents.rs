//! The flags for agent sessions: when they apply, which flags can be combined with them, and what workload
//! they give.

use super::settings::Settings;
use super::target::Target;
use crate::error::require;
use crate::input::sessions;
use crate::model::agents::{Agents, History, PRESET, Pace};
use crate::model::length::Length;
use crate::model::span::Span;
use crate::model::time::SECOND;
use crate::model::work::{Cache, Prompts};
use anyhow::Result;
use std::path::Path;

/// The default for `--longest-pause`. People leave sessions idle for hours, which a cell of a few minutes
/// cannot reproduce. Shortening a pause is the safe error, because it gives more load.
const LONGEST_PAUSE: Span = Span(60 * SECOND);

/// Where a scenario's sessions come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// `--history synthetic` with synthetic prompts.
    Flags,
    Preset,
    Trace,
}

/// Whether a `--dataset` value names the agent preset. An existing file with that name is still a data set.
pub fn is_preset(path: &Path) -> bool {
    path == Path::new(PRESET) && !path.is_file()
}

impl Origin {
    /// The origin of the agent sessions, or None if the workload has no agent sessions. Removes the preset
    /// from the list of data sets.
    pub fn take(settings: &mut Settings) -> Result<Option<Self>> {
        let Settings { work, files, .. } = settings;
        if files.dataset.iter().any(|path| is_preset(path)) {
            require!(
                files.dataset.len() == 1 && files.trace.is_empty(),
                "--dataset {PRESET} cannot be combined with other data sets; write a plan with \
                 a scenario for each workload"
            );
            files.dataset.clear();
            return Ok(Some(Self::Preset));
        }
        if let Some(trace) = files.trace.first() {
            return Ok((work.field.is_empty()
                && sessions::is_at(trace, files.encoding.first().copied()))
            .then_some(Self::Trace));
        }
        Ok((files.dataset.is_empty() && work.history == Some(History::Synthetic))
            .then_some(Self::Flags))
    }

    pub fn check(self, settings: &Settings, target: &Target) -> Result<()> {
        let Settings { load, work, cache, .. } = settings;
        for (flag, is_given) in [
            ("--cache warm", cache.cache == Cache::Warm),
            ("--depth", !cache.depth.is_empty()),
            ("--token-ids", work.token_ids),
        ] {
            require!(!is_given, "{flag} cannot be used with agent sessions; remove it");
        }
        if self == Self::Trace {
            require!(
                work.turns.is_none() && work.turn_tokens.is_none() && work.think_time.is_none(),
                "this trace has its own turns and pauses; remove --turns, --turn-tokens and \
                 --think-time. --speed shortens the pauses"
            );
            require!(
                work.history != Some(History::Real),
                "--history real: the later requests in this trace depend on its recorded \
                 replies, so they cannot follow the server's replies; remove the flag"
            );
            require!(
                work.compact_at.is_none(),
                "this trace has its own contexts; remove --compact-at"
            );
            require!(
                load.rate.is_empty(),
                "with a trace of sessions, -c sets the load; remove --rate"
            );
            return Ok(());
        }
        require!(
            target.api.has_conversations(),
            "agent sessions need the chat template; use --api chat"
        );
        require!(
            self == Self::Preset || work.turns.is_some(),
            "--history applies to the later turns of a session; give --turns, such as 5..40"
        );
        Ok(())
    }

    /// Converts the prompts for single requests into prompts for agent sessions. `first_tokens` is the length
    /// of the first prompt, if the user gave it.
    pub fn sessions(
        self,
        prompts: Prompts,
        settings: &Settings,
        first_tokens: Option<Length>,
        speed: Option<f64>,
    ) -> Prompts {
        let Settings { load, work, .. } = settings;
        let has_own_pauses = self == Self::Flags || work.think_time.is_some();
        let pace = Pace {
            longest_pause: load.longest_pause.or((!has_own_pauses).then_some(LONGEST_PAUSE)),
            pause_scale: speed.unwrap_or(1.0).recip(),
        };
        match prompts {
            Prompts::Trace { name, filler, .. } => Prompts::AgentTrace { name, pace, filler },
            Prompts::Synthetic { input_tokens, shared_prefix, prefix_groups, filler } => {
                let mut shape = Agents {
                    preset: self == Self::Preset,
                    first_tokens,
                    system_prompt: shared_prefix,
                    system_prompts: prefix_groups,
                    turns: work.turns,
                    turn_tokens: work.turn_tokens.clone(),
                    pauses: work.think_time,
                    context: work.compact_at,
                    history: work.history.unwrap_or(History::Synthetic),
                };
                if !shape.preset {
                    shape.turn_tokens.get_or_insert(input_tokens.clone());
                    shape.first_tokens = Some(input_tokens);
                    shape.pauses.get_or_insert_default();
                }
                Prompts::Agents { shape, pace, filler }
            }
            other => other,
        }
    }
}

/// Refuses the flags that apply only to agent sessions. Call this for a workload without agents.
pub fn refuse_agent_flags(settings: &Settings) -> Result<()> {
    let Settings { load, work, files, .. } = settings;
    let has_a_file = !files.dataset.is_empty() || !files.trace.is_empty();
    require!(
        !has_a_file || work.turn_tokens.is_none(),
        "the rows of a file have their own turns; remove --turn-tokens"
    );
    require!(
        work.history != Some(History::Synthetic),
        "--history synthetic needs the lengths of the replies, and the rows of a file do not \
         give them; remove the flag. To send recorded replies, give each row all its messages"
    );
    require!(
        work.turn_tokens.is_none() || work.turns.is_some(),
        "--turn-tokens is the length of a later turn; give --turns, such as 5..40"
    );
    for (flag, is_given) in [
        ("--compact-at", work.compact_at.is_some()),
        ("--longest-pause", load.longest_pause.is_some()),
    ] {
        require!(
            !is_given,
            "{flag} is for agents; give --dataset agent or --history synthetic, or remove it"
        );
    }
    Ok(())
}
