//! Every property that klamm acts on. docs/configuration.md lists the same, and a test compares the two.

use std::time::Duration;

use super::material::{Material, store_type};
use super::parsed::Parsed;
use super::security::TokenSource;
use super::value::*;
use super::{Compression, Engine, GroupProtocol, OffsetReset, Settings, jaas};

/// Below this, a few small batches would fill each of the budget's pools.
const MIN_BUFFER_BYTES: u64 = 1024;

pub(super) struct Property {
    /// The documented name, then what other clients call it.
    pub(super) names: &'static [&'static str],
    pub(super) apply: fn(&mut Settings, &str) -> Parsed<()>,
}

/// Lists properties as `names => field = value`, where the value is made from `text`; then those that are only checked.
macro_rules! properties {
    ($text:ident: $($($name:literal)|+ => $($field:ident).+ = $value:expr;)* @checked $($only:literal => $check:expr;)*) => {
        &[$(Property {
            names: &[$($name),+],
            apply: |settings, $text| {
                settings.$($field).+ = $value;
                Ok(())
            },
        },)* $(Property { names: &[$only], apply: |_, $text| $check },)*]
    };
}

pub(super) const PROPERTIES: &[Property] = properties! { text:
    "bootstrap.servers" | "metadata.broker.list" => bootstrap = servers(text);
    "client.id" => client_id = name(text)?.unwrap_or_default();
    "request.timeout.ms" => request_timeout = millis(text)?;
    "socket.connection.setup.timeout.ms" => connect_timeout = millis(text)?;
    // Java's -1 and librdkafka's 0 both mean "never".
    "connections.max.idle.ms" => max_idle = if matches!(text, "-1" | "0") { Duration::MAX } else { millis(text)? };
    "metadata.max.age.ms" => metadata_max_age = millis(text)?;

    "klamm.engine" => engine = choice(text, &[("native", Engine::Native), ("rskafka", Engine::Rskafka)])?;
    "klamm.buffer.bytes" => buffer_bytes = number(text, MIN_BUFFER_BYTES..=isize::MAX as u64)? as usize;
    "klamm.create.topics" => create_topics = flag(text)?;
    "klamm.state.bytes" => state_bytes = number(text, MIN_BUFFER_BYTES..=isize::MAX as u64)? as usize;
    "klamm.state.dir" => state_dir = (!text.is_empty()).then(|| text.into());
    "klamm.hold.on.data.loss" => hold_on_data_loss = flag(text)?;

    "auto.commit.interval.ms" => commit_interval = millis(text)?;
    "auto.offset.reset" => offset_reset = choice(text, OFFSET_RESETS)?;
    "isolation.level" => read_committed = choice(text, &[("read_committed", true), ("read_uncommitted", false)])?;
    "fetch.max.wait.ms" | "fetch.wait.max.ms" => fetch_max_wait = millis(text)?;
    "fetch.max.bytes" => fetch_max_bytes = size(text)?;
    "max.partition.fetch.bytes" | "fetch.message.max.bytes" => partition_fetch_bytes = size(text)?;
    "compression.type" | "compression.codec" => compression = choice(text, CODECS)?;
    "max.request.size" | "message.max.bytes" => request_bytes = (!text.is_empty()).then(|| size(text)).transpose()?;

    // librdkafka's 0 means "never".
    "delivery.timeout.ms" | "message.timeout.ms" => delivery_timeout = millis(if text == "0" { "2147483647" } else { text })?;
    "client.rack" => rack = name(text)?;
    "commit.interval.ms" => transaction_interval = millis(text)?;
    "transaction.timeout.ms" => transaction_timeout = millis(text)?;
    "transactional.id" => transactional_prefix = name(text)?;

    "group.protocol" => group_protocol = choice(text, GROUP_PROTOCOLS)?;
    "partition.assignment.strategy" => assignors = assignors(text)?;
    "group.remote.assignor" => remote_assignor = name(text)?;
    "group.instance.id" => instance_id = name(text)?;
    "session.timeout.ms" => session_timeout = millis(text)?;
    "heartbeat.interval.ms" => heartbeat_interval = millis(text)?;
    "max.poll.interval.ms" => rebalance_timeout = millis(text)?;

    "security.protocol" => security.protocol = protocol(text)?;
    "sasl.mechanism" | "sasl.mechanisms" => security.mechanism = mechanism(text)?;
    "sasl.username" => security.username = optional(text);
    "sasl.password" => security.password = optional(text);
    "sasl.jaas.config" => security.jaas = jaas::parse(text)?;
    "sasl.oauthbearer.token.endpoint.url" => security.oidc.url = optional(text);
    "sasl.oauthbearer.client.credentials.client.id" | "sasl.oauthbearer.client.id" => security.oidc.client_id = optional(text);
    "sasl.oauthbearer.client.credentials.client.secret" | "sasl.oauthbearer.client.secret" => security.oidc.secret = optional(text);
    "sasl.oauthbearer.scope" => security.oidc.scope = optional(text);
    "sasl.oauthbearer.header.urlencode" => security.oidc.is_encoded = flag(text)?;
    "https.ca.location" => security.https_ca = Material::file(text)?;
    "sasl.login.callback.handler.class" => security.is_msk_login = is_msk(text);
    "sasl.client.callback.handler.class" => security.is_msk_client = is_msk(text);
    "sasl.oauthbearer.extensions" => security.extensions = extensions(text)?;

    "ssl.ca.location" | "ssl.truststore.location" => security.tls.ca = Material::file(text)?;
    "ssl.ca.pem" | "ssl.truststore.certificates" => security.tls.ca = Material::text(text);
    "ssl.certificate.location" => security.tls.certificate = Material::file(text)?;
    "ssl.certificate.pem" | "ssl.keystore.certificate.chain" => security.tls.certificate = Material::text(text);
    "ssl.key.location" => security.tls.key = Material::file(text)?;
    "ssl.key.pem" | "ssl.keystore.key" => security.tls.key = Material::text(text);
    "ssl.keystore.location" => security.tls.keystore = Material::file(text)?;
    "ssl.truststore.password" => security.tls.ca_password = optional(text);
    "ssl.keystore.password" => security.tls.passwords.store = optional(text);
    "ssl.key.password" => security.tls.passwords.key = optional(text);
    "ssl.endpoint.identification.algorithm" => security.tls.any_host_name = any_host_name(text)?;
    "ssl.enabled.protocols" => security.tls.only_tls13 = only_tls13(text)?;

    "schema.registry.url" => registry.urls = list(text).map(Into::into).collect();
    "basic.auth.user.info" | "schema.registry.basic.auth.user.info" => registry.user_info = user_info(text)?;
    "basic.auth.credentials.source" | "schema.registry.basic.auth.credentials.source" =>
        registry.inherit_sasl = choice(text, &[("USER_INFO", false), ("URL", false), ("SASL_INHERIT", true)])?;
    "bearer.auth.token" | "schema.registry.bearer.auth.token" => registry.bearer = token(text)?;
    "bearer.auth.credentials.source" | "schema.registry.bearer.auth.credentials.source" => registry.token_source = choice(text, TOKEN_SOURCES)?;
    "bearer.auth.issuer.endpoint.url" | "schema.registry.bearer.auth.issuer.endpoint.url" => registry.oidc.url = optional(text);
    "bearer.auth.client.id" | "schema.registry.bearer.auth.client.id" => registry.oidc.client_id = optional(text);
    "bearer.auth.client.secret" | "schema.registry.bearer.auth.client.secret" => registry.oidc.secret = optional(text);
    "bearer.auth.scope" | "schema.registry.bearer.auth.scope" => registry.oidc.scope = optional(text);
    "bearer.auth.logical.cluster" | "schema.registry.bearer.auth.logical.cluster" =>
        registry.logical_cluster = name(text)?;
    "bearer.auth.identity.pool.id" | "schema.registry.bearer.auth.identity.pool.id" =>
        registry.identity_pool = name(text)?;
    "key.subject.name.strategy" | "schema.registry.key.subject.name.strategy" => registry.key_strategy = name(text)?;
    "value.subject.name.strategy" | "schema.registry.value.subject.name.strategy" =>
        registry.value_strategy = name(text)?;

    "schema.registry.ssl.ca.location" | "schema.registry.ssl.truststore.location" =>
        registry.tls.ca = Material::file(text)?;
    "schema.registry.ssl.ca.pem" | "schema.registry.ssl.truststore.certificates" => registry.tls.ca = Material::text(text);
    "schema.registry.ssl.certificate.location" => registry.tls.certificate = Material::file(text)?;
    "schema.registry.ssl.certificate.pem" | "schema.registry.ssl.keystore.certificate.chain" =>
        registry.tls.certificate = Material::text(text);
    "schema.registry.ssl.key.location" => registry.tls.key = Material::file(text)?;
    "schema.registry.ssl.key.pem" | "schema.registry.ssl.keystore.key" => registry.tls.key = Material::text(text);
    "schema.registry.ssl.keystore.location" => registry.tls.keystore = Material::file(text)?;
    "schema.registry.ssl.truststore.password" => registry.tls.ca_password = optional(text);
    "schema.registry.ssl.keystore.password" => registry.tls.passwords.store = optional(text);
    "schema.registry.ssl.key.password" => registry.tls.passwords.key = optional(text);
    "schema.registry.ssl.endpoint.identification.algorithm" => registry.tls.any_host_name = any_host_name(text)?;
    "schema.registry.ssl.enabled.protocols" => registry.tls.only_tls13 = only_tls13(text)?;

    @checked
    "ssl.truststore.type" => store_type(text);
    "ssl.keystore.type" => store_type(text);
    "schema.registry.ssl.truststore.type" => store_type(text);
    "schema.registry.ssl.keystore.type" => store_type(text);
};

const OFFSET_RESETS: &[(&str, OffsetReset)] = &[
    ("earliest", OffsetReset::Earliest),
    ("latest", OffsetReset::Latest),
    ("smallest", OffsetReset::Earliest),
    ("beginning", OffsetReset::Earliest),
    ("largest", OffsetReset::Latest),
    ("end", OffsetReset::Latest),
];

const CODECS: &[(&str, Compression)] = &[
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

const GROUP_PROTOCOLS: &[(&str, GroupProtocol)] =
    &[("classic", GroupProtocol::Classic), ("consumer", GroupProtocol::Consumer)];

const TOKEN_SOURCES: &[(&str, TokenSource)] = &[
    ("STATIC_TOKEN", TokenSource::Static),
    ("OAUTHBEARER", TokenSource::Issuer),
    ("SASL_OAUTHBEARER_INHERIT", TokenSource::Brokers),
];
