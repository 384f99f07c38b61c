//! Why a decoder stops, and the one way to take bytes from its input.

/// Why a decoder stopped.
pub(super) enum Refusal {
    TooLarge,
    Malformed(String),
}

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Malformed(error.to_string())
    }
}

pub(super) fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], Refusal> {
    input.split_off(..length).ok_or_else(|| Refusal::Malformed("it is cut short".into()))
}
