//! Names by which a value and a format pass each other more than serde's data model carries.

use std::any::type_name;

/// The newtype by which a `Value` makes itself known to a deserializer.
pub(crate) const VALUE_TOKEN: &str = "$klamm::Value";

/// Marks a text as a decimal.
pub(crate) const DECIMAL_TOKEN: &str = "$klamm::Decimal";

/// Marks a text as a JSON number.
pub(super) const NUMBER_TOKEN: &str = "$klamm::Number";

/// Stands before the name of a union's branch.
pub(crate) const BRANCH_TOKEN: &str = "$klamm::Branch:";

/// The key of the entry that holds a record's name.
pub(super) const RECORD_TOKEN: &str = "$klamm::Record";

/// The newtype for which serde_json gives a value's own text. `RawValue` asks by it, but fails on any other format.
pub(crate) const RAW_TOKEN: &str = "$serde_json::private::RawValue";

/// Whether this is the key under which serde_json hands over a number, in a program that has turned on its
/// `arbitrary_precision`.
pub(super) fn is_precise_number(key: &str) -> bool {
    key == "$serde_json::private::Number" && "1e999".parse::<serde_json::Number>().is_ok()
}

/// A format is known by its error type, which serde's adapters keep. `TypeId` would need it to be `'static`.
#[inline(always)]
pub(crate) fn is_same<A, B>() -> bool {
    type_name::<A>() == type_name::<B>()
}

/// Whether this visitor fills the buffer of serde's `flatten`, `tag` or `untagged`, which has no public name.
#[inline]
pub(crate) fn is_buffer<V>() -> bool {
    type_name::<V>().contains("::de::content::")
}
