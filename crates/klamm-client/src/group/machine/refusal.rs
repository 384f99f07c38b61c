//! The coordinator's errors that end a membership, each with what to do about it.

use kafka_protocol::ResponseError::{self, *};

use crate::config::GroupProtocol;
use crate::error::{Error, ErrorKind};
use crate::group::assign;
use crate::group::rules::Rules;

/// Whether trying again cannot help.
pub(super) fn is_fatal(code: ResponseError) -> bool {
    matches!(
        code,
        FencedInstanceId
            | GroupAuthorizationFailed
            | GroupIdNotFound
            | GroupMaxSizeReached
            | InconsistentGroupProtocol
            | InvalidGroupId
            | InvalidRequest
            | InvalidSessionTimeout
            | UnsupportedAssignor
            | UnsupportedVersion
    )
}

/// `detail` is the broker's own message.
pub(super) fn explain(code: ResponseError, detail: Option<&str>, rules: &Rules) -> Error {
    let doing = format!("take part in group {}", rules.group);
    let instance = rules.instance_id.as_deref().unwrap_or_default();
    let advice = match code {
        FencedInstanceId => {
            format!("another process has joined with group.instance.id={instance}; give each process an id of its own")
        }
        UnreleasedInstanceId => format!(
            "group.instance.id={instance} is in use; give each process an id of its own, or, if the last one was killed, \
             wait for its session to end"
        ),
        InconsistentGroupProtocol => {
            let names: Vec<_> = rules.assignors.iter().map(|&assignor| assign::name(assignor)).collect();
            format!(
                "its members share no assignor with partition.assignment.strategy={}, or are not consumers; \
                 add the assignor that they use",
                names.join(",")
            )
        }
        InvalidSessionTimeout => format!(
            "the broker refuses session.timeout.ms={}; choose a value between its group.min.session.timeout.ms and \
             group.max.session.timeout.ms",
            rules.session_timeout.as_millis()
        ),
        UnsupportedVersion if rules.protocol == GroupProtocol::Consumer => {
            "the broker does not offer group.protocol=consumer (KIP-848), which needs Kafka 4.0 or later; \
             set group.protocol=classic"
                .to_owned()
        }
        UnsupportedAssignor => "set group.remote.assignor to one of the broker's group.consumer.assignors".to_owned(),
        GroupIdNotFound => {
            "the group is of a kind that this member cannot join; check the group id and group.protocol".to_owned()
        }
        GroupMaxSizeReached => "the group is full; run fewer members, or raise the broker's group.max.size".to_owned(),
        _ => return Error::broker(code, doing).quoting(detail),
    };
    Error::new(ErrorKind::Config, format!("could not {doing}: {advice}")).quoting(detail)
}

/// Whether an error says that the group has gone on without this member.
pub(super) fn is_fence(code: ResponseError) -> bool {
    use ResponseError::*;
    matches!(code, UnknownMemberId | IllegalGeneration | FencedMemberEpoch | GroupIdNotFound)
}
