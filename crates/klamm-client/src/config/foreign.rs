//! Properties of other Kafka clients that klamm does not act on.

/// A property that klamm's guarantees decide.
pub(super) struct Fixed {
    pub(super) names: &'static [&'static str],
    /// The values that agree with what klamm does. Any other is refused.
    pub(super) allowed: &'static [&'static str],
    pub(super) why: &'static str,
}

pub(super) const FIXED: &[Fixed] = &[
    Fixed {
        names: &["enable.auto.commit", "auto.commit.enable", "enable.auto.offset.store"],
        allowed: &["false"],
        why: "klamm commits a record only once it has settled, and committing on a timer would lose records in a crash",
    },
    Fixed {
        names: &["acks", "request.required.acks"],
        allowed: &["all", "-1"],
        why: "a dead letter or an output record counts as written only when all in-sync replicas have it",
    },
    Fixed {
        names: &["enable.idempotence"],
        allowed: &["true"],
        why: "writes are always idempotent, so that a retry neither repeats nor reorders them",
    },
    Fixed {
        names: &["partitioner", "partitioner.class"],
        allowed: &["murmur2", "murmur2_random", "org.apache.kafka.clients.producer.internals.DefaultPartitioner"],
        why: "keys are placed as Java's default partitioner places them",
    },
    Fixed { names: &["partitioner.ignore.keys"], allowed: &["false"], why: "records with one key go to one partition" },
    Fixed {
        names: &["enable.ssl.certificate.verification"],
        allowed: &["true"],
        why: "certificates are always verified, so name the broker's CA in ssl.ca.location",
    },
    Fixed { names: &["ssl.crl.location"], allowed: &[], why: "klamm checks no revocation list" },
    Fixed {
        names: &["config.providers"],
        allowed: &[],
        why: "klamm does not fill in ${...} references, so pass secrets in the environment or with Config::set",
    },
    Fixed {
        names: &["sasl.oauthbearer.grant.type"],
        allowed: &["client_credentials"],
        why: "klamm gets tokens with a client's id and secret; for another grant, use Config::oauth_token",
    },
];

/// Tuning that klamm lacks, and that changes no guarantee. A name that ends in a dot stands for all that begin with it.
pub(super) const IGNORED: &str = "
    allow.auto.create.topics api.version. application.id auto.include.jmx.reporter auto.register.schemas
    batch.num.messages batch.size bearer.auth.cache.expiry.buffer.seconds bearer.auth.scope.claim.name
    bearer.auth.sub.claim.name bootstrap.resolve.timeout.ms broker.address. broker.version.fallback buffer.memory
    buffer.memory.allocation.strategy check.crcs client.dns.lookup compression.gzip.level compression.level
    compression.lz4.level compression.zstd.level confluent. coordinator.query.interval.ms debug
    default.api.timeout.ms enable.metrics.push enable.partition.eof enable.sasl.oauthbearer.unsecure.jwt
    exclude.internal.topics fetch.error.backoff.ms fetch.min.bytes fetch.queue.backoff.ms group.id
    interceptor.classes key.deserializer key.serializer linger.ms log. log_level max.block.ms max.in.flight
    max.in.flight.requests.per.connection max.poll.records message.send.max.retries metadata.cluster.check.enable
    metadata.max.idle.ms metadata.recovery. metric.reporters metrics. partitioner.adaptive.partitioning.enable
    partitioner.availability.timeout.ms partitioner.rack.aware queue.buffering. queued. receive.buffer.bytes
    receive.message.max.bytes reconnect.backoff.max.ms reconnect.backoff.ms replication.factor retries
    retry.backoff.max.ms retry.backoff.ms sasl.kerberos. sasl.login. sasl.oauthbearer. send.buffer.bytes socket.
    specific.avro.reader ssl.cipher.suites ssl.curves.list ssl.keymanager.algorithm ssl.protocol ssl.provider
    ssl.secure.random.implementation ssl.sigalgs.list ssl.trustmanager.algorithm statistics.interval.ms
    sticky.partitioning.linger.ms topic.metadata. use.latest.version value.deserializer value.serializer
";

pub(super) fn is_ignored(name: &str) -> bool {
    let name = name.strip_prefix("schema.registry.").unwrap_or(name);
    IGNORED.split_whitespace().any(|known| name == known || known.ends_with('.') && name.starts_with(known))
}
