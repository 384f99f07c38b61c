//! How the registry names a schema.

use std::fmt;

use uuid::Uuid;

/// A schema's number or GUID in the registry. It prints as the registry writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SchemaId(pub(crate) Id);

impl SchemaId {
    /// The number, unless this is a GUID.
    pub fn number(self) -> Option<u32> {
        match self.0 {
            Id::Number(number) => Some(number),
            Id::Guid(..) => None,
        }
    }

    #[inline]
    pub(crate) fn guid(guid: Uuid) -> Self {
        let (high, low) = guid.as_u64_pair();
        Self(Id::Guid(high, low))
    }

    pub(crate) fn write(self, into: &mut Vec<u8>) {
        match self.0 {
            Id::Number(number) => into.extend([0].into_iter().chain(number.to_be_bytes())),
            Id::Guid(high, low) => into.extend([1].into_iter().chain(Uuid::from_u64_pair(high, low).into_bytes())),
        }
    }
}

impl From<u32> for SchemaId {
    fn from(number: u32) -> Self {
        Self(Id::Number(number))
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Id::Number(number) => number.fmt(f),
            Id::Guid(high, low) => Uuid::from_u64_pair(high, low).fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Id {
    Number(u32),
    /// In two words, which stay in registers where 16 bytes would not.
    Guid(u64, u64),
}
