//! Amazon MSK's IAM. Its token is a URL, presigned with Signature Version 4.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, EMPTY_STRING_SHA256, RequestSigner,
    StaticCredentialProvider,
};
use reqsign_core::hash::{hex_hmac_sha256, hex_sha256, hmac_sha256};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, OsEnv, Signer};

use super::parsed::Parsed;
use super::security::{Security, Tls};
use super::settings::Settings;
use super::tokens::{Tokens, chain};

const SERVICE: &str = "kafka-cluster";
/// What AWS's own signers ask for.
const LIFE_SECONDS: u32 = 900;
/// Off AWS nothing answers at the metadata address, and the chain must get past that before a connection gives up.
const CONNECT_TIME: Duration = Duration::from_secs(2);
const CALL_TIME: Duration = Duration::from_secs(5);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn tokens(settings: &Settings) -> Parsed<Tokens> {
    let tls = Tls::default().client_config("").or_else(|_| super::tls::unused()).map_err(|error| error.to_string())?;
    let client =
        reqwest::Client::builder().tls_backend_preconfigured(tls).connect_timeout(CONNECT_TIME).timeout(CALL_TIME);
    let http = reqsign_http_send_reqwest::ReqwestHttpSend::new(client.build().map_err(|error| chain(&error))?);
    let world = Context::new().with_env(OsEnv).with_http_send(http);
    tokens_in(world.with_command_execute(reqsign_command_execute_tokio::TokioCommandExecute), settings)
}

fn tokens_in(world: Context, settings: &Settings) -> Parsed<Tokens> {
    let world = world
        .with_file_read(reqsign_file_read_tokio::TokioFileRead)
        .with_crypto(reqsign_crypto_rustcrypto::RustCryptoProvider);
    let region = region(&world, settings)?;
    let credentials = credentials(&world, &settings.security, &region);
    Ok(Tokens::new("MSK's IAM", move || {
        let (world, credentials, region) = (world.clone(), credentials.clone(), region.clone());
        async move {
            let credential = credentials.credential_for(None).await.map_err(|error| {
                let advice = "give it AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile or a role";
                format!("no AWS credentials: {}; {advice}", chain(&error))
            })?;
            token(&world, &credential, &region, Timestamp::now()).map_err(|error| chain(&error))
        }
    }))
}

/// MSK's own host names have it. Behind another name, the environment must.
fn region(world: &Context, settings: &Settings) -> Parsed<String> {
    let in_name = |server: &String| {
        let (cluster, region) = server.split_once(".amazonaws.com")?.0.rsplit_once('.')?;
        cluster.rsplit('.').next()?.starts_with("kafka").then(|| region.to_owned())
    };
    let region = settings.bootstrap.iter().find_map(in_name);
    let region = region.or_else(|| ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|name| world.env_var(name)));
    let is_name = |it: &String| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    Ok(region
        .filter(is_name)
        .ok_or("MSK's IAM needs a region, and bootstrap.servers does not show it; set AWS_REGION")?)
}

/// The usual chain, as the options of Java's `IAMLoginModule` change it. The result caches what it finds.
fn credentials(world: &Context, security: &Security, region: &str) -> Signer<Credential> {
    let chain = match security.option("awsProfileName") {
        Some(profile) => DefaultCredentialProvider::builder().no_env().with_profile(profile).build(),
        None => DefaultCredentialProvider::new(),
    };
    let Some(role) = security.option("awsRoleArn") else {
        return Signer::new(world.clone(), chain, RequestSigner::new(SERVICE, region));
    };
    let sts_region = security.option("awsStsRegion").unwrap_or(region);
    let mut caller = Signer::new(world.clone(), chain, RequestSigner::new("sts", sts_region));
    if let Some((id, secret)) = security.option("awsRoleAccessKeyId").zip(security.option("awsRoleSecretAccessKey")) {
        let fixed = StaticCredentialProvider::new(id, secret);
        let session = security.option("awsRoleSessionToken");
        caller =
            caller.with_credential_provider(session.into_iter().fold(fixed, |it, token| it.with_session_token(token)));
    }
    let assumed = AssumeRoleCredentialProvider::new(role.to_owned(), caller)
        .with_region(sts_region.to_owned())
        .with_regional_sts_endpoint()
        .with_role_session_name(security.option("awsRoleSessionName").unwrap_or("klamm").to_owned());
    let assumed =
        security.option("awsRoleExternalId").into_iter().fold(assumed, |it, id| it.with_external_id(id.to_owned()));
    Signer::new(world.clone(), assumed, RequestSigner::new(SERVICE, region))
}

fn token(world: &Context, credential: &Credential, region: &str, now: Timestamp) -> reqsign_core::Result<String> {
    let host = format!("kafka.{region}.amazonaws.com");
    let request = Request { host: &host, query: &[("Action", "kafka-cluster:Connect")], seconds: LIFE_SECONDS };
    let url = request.presign(world, credential, [region, SERVICE], now)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(format!("{url}&User-Agent=klamm%2F{}", env!("CARGO_PKG_VERSION"))))
}

/// A GET of a host's root. The signer of `reqsign` takes no time, so it cannot be held to AWS's published vectors.
struct Request<'a> {
    host: &'a str,
    query: &'a [(&'a str, &'a str)],
    seconds: u32,
}

impl Request<'_> {
    fn presign(
        &self,
        world: &Context,
        credential: &Credential,
        [region, service]: [&str; 2],
        now: Timestamp,
    ) -> reqsign_core::Result<String> {
        const ALGORITHM: &str = "AWS4-HMAC-SHA256";
        let crypto = world.crypto_provider()?;
        let time = now.format_iso8601();
        let scope = format!("{}/{region}/{service}/aws4_request", now.format_date());
        let signer = format!("{}/{scope}", credential.access_key_id);
        let seconds = self.seconds.to_string();
        let mut query = self.query.to_vec();
        query.extend([
            ("X-Amz-Algorithm", ALGORITHM),
            ("X-Amz-Credential", &signer),
            ("X-Amz-Date", &time),
            ("X-Amz-Expires", &seconds),
            ("X-Amz-SignedHeaders", "host"),
        ]);
        query.extend(credential.session_token.as_deref().map(|token| ("X-Amz-Security-Token", token)));
        query.sort_unstable();
        let query = query.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED)));
        let query = Vec::from_iter(query).join("&");

        let canonical = format!("GET\n/\n{query}\nhost:{}\n\nhost\n{EMPTY_STRING_SHA256}", self.host);
        let signed = format!("{ALGORITHM}\n{time}\n{scope}\n{}", hex_sha256(crypto, canonical.as_bytes())?);
        let mut key = format!("AWS4{}", credential.secret_access_key).into_bytes();
        for part in scope.split('/') {
            key = hmac_sha256(crypto, &key, part.as_bytes())?.to_vec();
        }
        Ok(format!(
            "https://{}/?{query}&X-Amz-Signature={}",
            self.host,
            hex_hmac_sha256(crypto, &key, signed.as_bytes())?
        ))
    }
}

/// Their world has no network but a mock, so the chain can reach no metadata address.
#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bytes::Bytes;
    use parking_lot::Mutex;
    use reqsign_core::{HttpSend, StaticEnv};

    use super::*;
    use crate::config::Config;

    const SECRET: &str = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY";
    const BROKERS: &str = "b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com:9098";

    fn example(session_token: Option<&str>) -> (Context, Credential, Timestamp) {
        let world = Context::new().with_crypto(reqsign_crypto_rustcrypto::RustCryptoProvider);
        let credential = Credential {
            access_key_id: "AKIDEXAMPLE".into(),
            secret_access_key: SECRET.into(),
            session_token: session_token.map(Into::into),
            expires_in: None,
        };
        (world, credential, Timestamp::from_second(1_440_938_160).unwrap())
    }

    fn url(token: &str) -> String {
        String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap()
    }

    /// `get-vanilla` and `get-vanilla-query-order-key-case` of AWS's Signature Version 4 test suite.
    #[test]
    fn the_signatures_are_those_that_aws_publishes() {
        let (world, credential, then) = example(None);
        let vectors: [(&[_], _); 2] = [
            (&[], "e93c787ed7f371d5c6b165c1b38ede9550f4dce4144713e844b25b7192d3865d"),
            (
                &[("Param2", "value2"), ("Param1", "value1")],
                "86012e2c9ad4d77369f5d81c11f75158aae4f895a085212cc6d3f923d300bed5",
            ),
        ];
        for (query, signature) in vectors {
            let request = Request { host: "example.amazonaws.com", query, seconds: 3600 };
            let url = request.presign(&world, &credential, ["us-east-1", "service"], then).unwrap();
            assert!(url.ends_with(&format!("&X-Amz-Signature={signature}")), "{url}");
        }
    }

    /// The signature is that of aws-msk-iam-sasl-signer-python, with its clock stopped.
    #[test]
    fn a_token_is_signed_as_amazons_own_signer_signs_it() {
        let (world, credential, then) = example(Some("a+b/c="));
        let url = url(&token(&world, &credential, "eu-west-1", then).unwrap());
        assert!(url.starts_with("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&"), "{url}");
        assert!(
            url.contains(
                "&X-Amz-Signature=2e0ed177076e06d1e372162eb34b36527ad1889d0d87c13c8f71f38bcc3ed832&User-Agent="
            ),
            "{url}"
        );
    }

    #[derive(Clone, Debug, Default)]
    struct Sts(Arc<Mutex<Vec<String>>>);

    impl HttpSend for Sts {
        async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
            self.0.lock().push(format!(
                "{} {:?} {:?}",
                request.uri(),
                request.headers()["authorization"].to_str(),
                request.body()
            ));
            let answer = "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ASIAROLEEXAMPLE00000</AccessKeyId>\
                <SecretAccessKey>s3cr3t</SecretAccessKey><SessionToken>session</SessionToken>\
                <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>";
            Ok(http::Response::new(answer.into()))
        }
    }

    fn login(world: Context, variables: &[(&str, &str)], brokers: &str, options: &str) -> Parsed<Tokens> {
        let envs = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let config =
            Config::new(brokers).set("sasl.jaas.config", format!("IAMLoginModule required {options};")).unwrap();
        tokens_in(world.with_env(StaticEnv { home_dir: None, envs }), config.settings())
    }

    #[tokio::test]
    async fn credentials_come_from_the_environment_a_profile_or_a_role() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[shop]\naws_access_key_id=AKIDPROFILE\naws_secret_access_key=s3cr3t\n").unwrap();
        let variables = [
            ("AWS_ACCESS_KEY_ID", "AKIDVARIABLE"),
            ("AWS_SECRET_ACCESS_KEY", "s3cr3t"),
            ("AWS_REGION", "us-east-2"),
            ("AWS_SHARED_CREDENTIALS_FILE", file.path().to_str().unwrap()),
        ];
        let sts = Sts::default();
        let role = "awsRoleArn=\"arn:aws:iam::123456789012:role/shop\" awsRoleSessionName=till";
        for (brokers, options, signer, region) in [
            (BROKERS, "", "AKIDVARIABLE", "eu-west-1"),
            ("boot-a.c1.kafka-serverless.ap-south-1.amazonaws.com", "awsProfileName=shop", "AKIDPROFILE", "ap-south-1"),
            ("kafka.internal:9098", role, "ASIAROLEEXAMPLE00000", "us-east-2"),
        ] {
            let tokens = login(Context::new().with_http_send(sts.clone()), &variables, brokers, options).unwrap();
            for _ in 0..2 {
                let url = url(&(tokens.ask)().await.unwrap());
                assert!(
                    url.contains(&format!("Credential={signer}%2F")) && url.contains(&format!("%2F{region}%2F")),
                    "{url}"
                );
            }
        }
        let [call] = &sts.0.lock()[..] else { panic!("{sts:?}") };
        assert!(["sts.us-east-2.amazonaws.com", "AKIDVARIABLE", "till"].iter().all(|it| call.contains(it)), "{call}");
    }

    #[tokio::test]
    async fn what_is_missing_is_named() {
        assert!(login(Context::new(), &[], "kafka.internal", "").unwrap_err().contains("set AWS_REGION"));
        let tokens = login(Context::new(), &[("AWS_EC2_METADATA_DISABLED", "true")], BROKERS, "").unwrap();
        assert!((tokens.ask)().await.unwrap_err().contains("no AWS credentials"));
    }
}
