//! What is wrong with a Protobuf payload.

use std::fmt;

use crate::verdict::clip;
use crate::{Invalid, InvalidKind};

pub(super) fn invalid(kind: InvalidKind, message: impl fmt::Display) -> Invalid {
    Invalid::typed("ProtobufError", kind, clip(message))
}
