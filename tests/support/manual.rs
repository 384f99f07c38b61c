//! Makes a doctest of each Rust snippet in the manual. `.ci/lint` checks that no page is left out.

#[doc = include_str!("../../docs/configuration.md")]
mod configuration {}

#[doc = include_str!("../../docs/engines.md")]
mod engines {}

#[doc = include_str!("../../docs/exactly-once.md")]
mod exactly_once {}

#[doc = include_str!("../../docs/failures.md")]
mod failures {}

#[doc = include_str!("../../docs/formats.md")]
mod formats {}

#[doc = include_str!("../../docs/getting-started.md")]
mod getting_started {}

#[doc = include_str!("../../docs/groups.md")]
mod groups {}

#[doc = include_str!("../../docs/keys.md")]
mod keys {}

#[doc = include_str!("../../docs/migration.md")]
mod migration {}

#[doc = include_str!("../../docs/pipelines.md")]
mod pipelines {}

#[doc = include_str!("../../docs/producer.md")]
mod producer {}
#[doc = include_str!("../../docs/security.md")]
mod security {}

#[doc = include_str!("../../docs/state.md")]
mod state {}

#[doc = include_str!("../../docs/testing.md")]
mod testing {}

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/observability.md")]
mod observability {}

#[doc = include_str!("../../docs/verification.md")]
mod verification {}

#[doc = include_str!("../../docs/static-binary.md")]
mod static_binary {}
