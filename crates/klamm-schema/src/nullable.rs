//! The wrapper that takes null for `None`.

/// A decoder or encoder for which null is `None`. See [`Decoder::nullable`](crate::Decoder::nullable).
#[derive(Clone, Debug)]
pub struct Nullable<C>(pub(crate) C);

impl<C> Nullable<C> {
    pub(crate) fn new(codec: C) -> Self {
        Self(codec)
    }
}
