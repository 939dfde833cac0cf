//! The findings that JSON outputs hold as text. They are serialised here, so that the types themselves know
//! nothing about wording.

use super::{
    bottleneck, calibration, capacity, fairness, gate, missing, node, outputs, speculation, warning,
};
use crate::analysis::accuracy::Fault;
use crate::answers::compare::Unfair;
use crate::answers::compare::gate::Problem;
use crate::answers::compare::outputs::Unknown;
use crate::answers::compare::speculation::NoAdvice;
use crate::model::results::bottleneck::{Bottleneck, Cause};
use crate::model::results::capacity::Assumption;
use crate::model::results::missing::Missing;
use crate::model::results::node::{CheckStatus, NodeCheck, Topic};
use crate::model::results::warning::{Code, Warning};
use crate::model::written_as;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
struct SavedWarning {
    code: Code,
    message: String,
}

#[derive(Serialize, JsonSchema)]
struct SavedBottleneck {
    cause: Cause,
    message: String,
}

#[derive(Serialize, JsonSchema)]
struct SavedCheck {
    check: Topic,
    status: SavedStatus,
    evidence: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum SavedStatus {
    Pass,
    Fail,
    NotChecked,
}

written_as!(Warning => SavedWarning, |it| SavedWarning {
    code: it.code(),
    message: warning::of(it).message(),
});
written_as!(Unfair => SavedWarning, |it| SavedWarning {
    code: Code::Unfair,
    message: fairness::of(it).message(),
});
written_as!(Bottleneck => SavedBottleneck, |it| SavedBottleneck {
    cause: it.cause(),
    message: bottleneck::of(it, None).message(),
});
written_as!(NodeCheck => SavedCheck, |it| SavedCheck {
    check: it.topic,
    status: match it.status {
        CheckStatus::Pass => SavedStatus::Pass,
        CheckStatus::Fail => SavedStatus::Fail,
        CheckStatus::Inconclusive | CheckStatus::NotRequested => SavedStatus::NotChecked,
    },
    evidence: node::check(it).text,
});
written_as!(Missing => String, |it| missing::of(*it).into());
written_as!(Assumption => String, capacity::assumption);
written_as!(Problem => String, gate::problem);
written_as!(Unknown => String, |it| outputs::why_unknown(it).message());
written_as!(NoAdvice => String, |it| speculation::no_advice(it).message());
written_as!(Fault => String, |it| calibration::fault(*it).into());
