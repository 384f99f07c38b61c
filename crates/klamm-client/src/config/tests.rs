//! Properties as people and vendors write them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::foreign::{FIXED, IGNORED};
use super::properties::PROPERTIES;
use super::*;

/// A link to the manual's page, so that the packaged crate has it too.
const MANUAL: &str = include_str!("../../docs/configuration.md");

const CONFLUENT_JAVA: &str = "\
# Required connection configs for Kafka producer, consumer, and admin
bootstrap.servers=pkc-1.example.com:9092
security.protocol=SASL_SSL
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\
    username='KEY' password='s3cr3t+/=;é';
sasl.mechanism=PLAIN
client.dns.lookup=use_all_dns_ips
session.timeout.ms=45000
acks=all
schema.registry.url=http://psrc-1.example.com
basic.auth.credentials.source=USER_INFO
basic.auth.user.info=SR_KEY:s3cr3t:more
";

fn read(bytes: impl AsRef<[u8]>) -> Result<Config> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    Config::from_properties(file.path())
}

fn variables(pairs: &[(&str, &str)]) -> Result<Config> {
    Config::new("").with_variables(pairs.iter().map(|(name, value)| (name.into(), value.into())))
}

fn login(config: &Config) -> (&'static str, String, String) {
    let sasl = config.sasl().unwrap().unwrap();
    let (Sasl::Plain(user) | Sasl::ScramSha256(user) | Sasl::ScramSha512(user)) = &sasl else { panic!("{sasl:?}") };
    (sasl.mechanism(), user.username.clone(), user.password.expose().into())
}

/// No refusal may show a password, and the ones in these tests all begin alike.
#[track_caller]
fn refused<T>(result: Result<T>, words: &[&str]) {
    let error = result.err().expect("a refusal");
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} should name {words:?}");
    assert!(!message.contains("s3cr3t"), "{message}");
}

#[test]
fn confluent_clouds_java_and_librdkafka_files_give_the_same_login() {
    let java = read(CONFLUENT_JAVA).unwrap();
    let librdkafka = read(
        "bootstrap.servers=SASL_SSL://pkc-1.example.com:9092\nsecurity.protocol=sasl_ssl\nsasl.mechanisms=PLAIN\n\
         sasl.username=KEY\nsasl.password=s3cr3t+/=;é\nclient.id=ccloud-python-client\ngroup.id=theirs\ntopic=theirs",
    );
    for config in [&java, &librdkafka.unwrap()] {
        assert_eq!(config.settings().bootstrap, ["pkc-1.example.com:9092"]);
        assert!(config.settings().security.uses_tls());
        assert_eq!(login(config), ("PLAIN", "KEY".into(), "s3cr3t+/=;é".into()));
    }
    assert_eq!(java.registry().unwrap().unwrap().basic, Some(("SR_KEY".into(), "s3cr3t:more".into())));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let utf16: Vec<u8> = format!("\u{feff}{CONFLUENT_JAVA}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let without_comment = CONFLUENT_JAVA.split_once('\n').unwrap().1;
    let saved = [
        format!("\u{feff}{without_comment}").into_bytes(),
        CONFLUENT_JAVA.replace('\n', "\r\n").into(),
        CONFLUENT_JAVA.replace('\n', "\r").into(),
        CONFLUENT_JAVA.replace('\n', " \t\n  ").into(),
        CONFLUENT_JAVA.replace("sasl.mechanism=PLAIN", "SASL.Mechanism : plain").trim_end().into(),
        [b"# f\xfcr C:\\users\\\n", without_comment.as_bytes()].concat(),
        utf16,
    ];
    let clean = read(CONFLUENT_JAVA).unwrap();
    for bytes in saved {
        assert_eq!(read(&bytes).unwrap().settings(), clean.settings(), "{}", bytes.escape_ascii());
    }
    refused(read(b"acks=all\nsasl.password=s3cr3t\xe9"), &["line 2", "UTF-8"]);
    refused(read(vec![b'#'; 3 << 20]), &["over 2 MiB"]);
    refused(Config::from_properties("no-such.properties"), &["cannot read no-such.properties"]);
}

#[test]
fn a_backslash_means_what_it_means_to_the_client_that_owns_the_property() {
    let head = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n";
    let librdkafka = read(format!("{head}sasl.username=corp\\user\nsasl.password=a\\\"b\\\nacks=all")).unwrap();
    let java = r#"sasl.jaas.config=ScramLoginModule required username="corp\\\\user" password="a\\\\\\"b\\\\";"#;
    for config in [librdkafka, read(format!("{head}{java}")).unwrap()] {
        assert_eq!(login(&config), ("SCRAM-SHA-512", r"corp\user".into(), r#"a\"b\"#.into()));
    }
}

#[tokio::test]
async fn msks_two_kinds_of_file_lead_to_its_signer_unless_there_is_a_callback() {
    let head = "bootstrap.servers=b-1.a.b.c2.kafka.eu-west-1.amazonaws.com:9098\nsecurity.protocol = SASL_SSL";
    let own = "sasl.mechanism = AWS_MSK_IAM\nsasl.jaas.config = software.amazon.msk.auth.iam.IAMLoginModule required;";
    let bearer = "sasl.mechanism=OAUTHBEARER\n\
    sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
    let oauth = |config: &Config| match config.sasl() {
        Ok(Some(Sasl::OAuthBearer(oauth))) => oauth,
        other => panic!("{other:?}"),
    };
    for login in [own, bearer] {
        let config = read(format!("{head}\n{login}")).unwrap();
        // No token is asked for, since this machine's chain might call a metadata address.
        #[cfg(feature = "msk-iam")]
        assert_eq!(oauth(&config).origin(), "MSK's IAM");
        assert_eq!(oauth(&config.oauth_token(async || Ok("signed\n".into()))).token().await.unwrap(), "signed");
    }
    refused(read(format!("{head}\nsasl.mechanism=OAUTHBEARER")).unwrap().sasl(), &["Config::oauth_token"]);
}

#[tokio::test]
async fn a_token_or_an_extension_cannot_add_fields_to_the_sasl_message() {
    let config = Config::new("k").set("security.protocol", "SASL_SSL").unwrap();
    refused(config.clone().set("sasl.oauthbearer.extensions", "a=b\x01auth=c"), &["printable"]);
    let config = config.set("sasl.jaas.config", "OAuthBearerLoginModule required extension_logicalCluster='lkc-1';");
    let config = config.unwrap().oauth_token(async || Ok("s3cr3t\x01user=root".into()));
    let Some(Sasl::OAuthBearer(oauth)) = config.sasl().unwrap() else { panic!("not OAuth") };
    assert_eq!(oauth.extensions, [("logicalCluster".into(), "lkc-1".into())]);
    let error = oauth.token().await.unwrap_err().to_string();
    assert!(error.contains("control characters") && !error.contains("s3cr3t"), "{error}");
}

#[test]
fn a_store_that_is_damaged_or_of_another_kind_is_refused() {
    refused(Config::new("k").set("schema.registry.ssl.truststore.type", "JCEKS"), &["keytool"]);
    let store = tempfile::NamedTempFile::new().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..300 {
        let head: &[u8] =
            [&b"\xfe\xed\xfe\xed\0\0\0\x02\xff\xff\xff\xff\0\0\0\x01"[..], b"\x30\x82\0", b"\xff"][round % 3];
        let tail = (0..random.usize(..120)).map(|_| if random.bool() { 0 } else { random.u8(..) });
        std::fs::write(&store, Vec::from_iter(head.iter().copied().chain(tail))).unwrap();
        let config = Config::new("k").set("ssl.truststore.location", store.path().display()).unwrap();
        refused(config.set("security.protocol", "SSL").unwrap().tls(), &["ssl.truststore.location"]);
    }
}

#[test]
fn a_registrys_password_comes_out_of_its_url_or_from_sasl() {
    let config = Config::new("k").schema_registry("HTTP://avnadmin:s3cr3t%2F@a:1/base, http://b:2");
    let registry = config.registry().unwrap().unwrap();
    assert_eq!(registry.urls, ["http://a:1/base", "http://b:2"]);
    assert_eq!(registry.basic, Some(("avnadmin".into(), "s3cr3t/".into())));
    refused(config.set("bearer.auth.token", "s3cr3t").unwrap().registry(), &["remove one"]);
    refused(Config::new("k").schema_registry("user:s3cr3t@registry:8081").registry(), &["schema.registry.url"]);

    let inherited = read(CONFLUENT_JAVA.replace("USER_INFO", "SASL_INHERIT")).unwrap();
    assert_eq!(inherited.registry().unwrap().unwrap().basic.unwrap().0, "KEY");
    assert!(Config::new("k").schema_registry(" ").registry().unwrap().is_none());
}

#[test]
fn what_would_change_a_guarantee_is_refused_and_what_agrees_is_accepted() {
    let set = |name, value| Config::new("k").set(name, value);
    refused(set("enable.auto.commit", "TRUE"), &["enable.auto.commit", "lose records", "set it to false"]);
    refused(set("acks", "1"), &["in-sync"]);
    refused(set("enable.idempotence", "false"), &["idempotent"]);
    refused(set("enable.ssl.certificate.verification", "false"), &["ssl.ca.location"]);
    for (name, value) in
        [("enable.auto.commit", "false"), ("acks", "-1"), ("linger.ms", "5"), ("metrics.num.samples", "2")]
    {
        assert_eq!(set(name, value).unwrap().settings(), Config::new("k").settings());
    }
}

#[test]
fn a_bad_value_is_refused_with_its_place_and_what_was_expected() {
    refused(read("\nsession.timeout.ms=45s"), &["line 2: session.timeout.ms", "\"45s\" is not a whole number"]);
    refused(read("basic.auth.user.info=\"user:s3cr3t\""), &["basic.auth.user.info: remove the quotes"]);
    assert_eq!(read("sasl.password='a'").unwrap().settings().security.password, Some("'a'".into()));
    refused(read("sasl.mechanism=GSSAPI"), &["not one of PLAIN, SCRAM-SHA-256"]);
    refused(read("sasl.username={{ CLUSTER_API_KEY }}"), &["fill in", "CLUSTER_API_KEY"]);
    refused(read("sasl.jaas.config=PlainLoginModule required password=\"s3cr3t"), &["quote is not closed"]);
    refused(read("sasl.jaas.config=PlainLoginModule required s3cr3t;"), &["expected `LoginModule"]);
    refused(read("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN").unwrap().sasl(), &["sasl.username"]);
    refused(Address::bootstrap(&Config::new("a:1,b:port").settings().bootstrap), &["bootstrap.servers", "b:port"]);
    refused(Address::bootstrap(&Config::new("http://u:s3cr3t@a:1").settings().bootstrap), &["host:port"]);
    assert_eq!(Config::new(" a, [::1]:2 ,PLAINTEXT://c:3,").settings().bootstrap, ["a:9092", "[::1]:2", "c:3"]);
}

#[test]
fn a_misspelt_name_gets_a_suggestion() {
    refused(Config::new("k").set("sesion.timeout.ms", 1), &["did you mean session.timeout.ms?"]);
    refused(Config::new("k").set("colour", "red"), &["colour: no such property"]);
    refused(read("bootstrap_server=a"), &["did you mean bootstrap.servers?"]);
    refused(read("spring.kafka.consumer.isolation-level=x"), &["did you mean isolation.level?"]);
    refused(read("ssl.pinning=on"), &["no such property"]);
    refused(variables(&[("KAFKA_BOOTSTRAP_SERVER", "a")]), &["did you mean KAFKA_BOOTSTRAP_SERVERS?"]);
}

#[test]
fn the_environment_gives_properties_and_may_hold_other_things() {
    let config = variables(&[
        ("KAFKA_BOOTSTRAP_SERVERS", "a:1"),
        ("KAFKA_BOOTSTRAP_SERVER", "another program's"),
        ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("KAFKA_PORT_9092_TCP_ADDR", "10.0.0.1"),
        ("KAFKA_SERVICE_HOST", "10.0.0.1"),
        ("SCHEMA_REGISTRY_PORT", "tcp://10.0.0.2:8081"),
        ("KAFKA_FETCH_MAX_BYTES", ""),
        ("KAFKA_SESSION_TIMEOUT_MS", "6000\n"),
        ("KAFKA_KLAMM_CREATE_TOPICS", "False"),
        ("KAFKA_PARTITION_ASSIGNMENT_STRATEGY", "org.apache.kafka.clients.consumer.RoundRobinAssignor, range"),
        ("SCHEMA_REGISTRY_URL", "http://r:1"),
        ("SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO", "u:p"),
    ]);
    let config = config.unwrap();
    let expected = Settings {
        session_timeout: Duration::from_secs(6),
        create_topics: false,
        assignors: vec![Assignor::RoundRobin, Assignor::Range],
        registry: config.settings().registry.clone(),
        ..Config::new("a:1").settings().clone()
    };
    assert_eq!(config.settings(), &expected);
    assert_eq!(config.registry().unwrap().unwrap().basic, Some(("u".into(), "p".into())));
    refused(variables(&[("KAFKA_ENABLE_AUTO_COMMIT", "true")]), &["KAFKA_ENABLE_AUTO_COMMIT: refused"]);
}

#[test]
fn debug_shows_no_secret() {
    let more = "sasl.password=s3cr3t\nssl.key.pem=s3cr3t\nssl.key.password=s3cr3t\nbearer.auth.client.secret=s3cr3t\nbearer.auth.token=s3cr3t\nschema.registry.url=http://u:s3cr3t@r";
    let config = read(format!("{CONFLUENT_JAVA}{more}")).unwrap();
    let shown = format!("{config:?} {:?}", config.sasl());
    assert!(shown.contains("pkc-1.example.com") && !shown.contains("s3cr3t"), "{shown}");
}

fn section(title: &str) -> &'static str {
    MANUAL.split("\n## ").find(|section| section.starts_with(title)).expect(title)
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The cells of each table row that begins with a property.
fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').skip(1).map(str::trim).collect())
}

#[test]
fn the_manual_lists_every_property_with_its_true_default() {
    let mut documented = BTreeSet::new();
    for row in rows(section("Properties")) {
        // The registry has each of the brokers' TLS properties too, which the manual says once.
        let prefixes: &[&str] = if row[0].starts_with("`ssl.") { &["", "schema.registry."] } else { &[""] };
        for name in quoted(row[0]).flat_map(|name| prefixes.iter().map(move |prefix| format!("{prefix}{name}"))) {
            let config = Config::new("").set(&name, quoted(row[1]).next().unwrap_or_default()).unwrap();
            assert_eq!(config.settings(), &Settings::default(), "the default of {name}");
            documented.insert(name);
        }
    }
    let names = PROPERTIES.iter().flat_map(|property| property.names);
    assert_eq!(documented, names.map(|name| name.to_string()).collect());
}

#[test]
fn the_manual_lists_what_is_refused_and_what_is_ignored() {
    let listed = rows(section("Refused")).map(|row| (quoted(row[0]).collect(), quoted(row[1]).collect()));
    let fixed = FIXED.iter().map(|fixed| (fixed.names.to_vec(), fixed.allowed.to_vec()));
    assert_eq!(listed.collect::<Vec<(Vec<_>, Vec<_>)>>(), fixed.collect::<Vec<_>>());
    let ignored = section("Ignored").split("```").nth(1).unwrap().trim_start_matches("text").replace('*', "");
    assert!(ignored.split_whitespace().eq(IGNORED.split_whitespace()));
}
