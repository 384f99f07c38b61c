//! What is wrong with a JSON payload.

use crate::{Invalid, InvalidKind};

pub(super) fn invalid(kind: InvalidKind, message: impl Into<std::borrow::Cow<'static, str>>) -> Invalid {
    Invalid::typed("JsonError", kind, message)
}
