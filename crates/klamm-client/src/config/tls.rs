//! Turns the `ssl.*` properties into a rustls configuration.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::material::{Content, Material, Passwords};
use super::parsed::Parsed;
use super::security::Tls;
use crate::error::{Error, ErrorKind, Result};

impl Tls {
    /// `prefix` is what the properties' names have before `ssl.`.
    pub(super) fn client_config(&self, prefix: &str) -> Result<ClientConfig> {
        self.build(prefix).map_err(|why| Error::new(ErrorKind::Config, why))
    }

    fn build(&self, prefix: &str) -> Parsed<ClientConfig> {
        let provider = provider();
        if CryptoProvider::get_default().is_none() && !graviola::util::is_cpu_supported() {
            return Err(
                "this processor lacks instructions that klamm's TLS needs; install a rustls CryptoProvider as \
                        the process default before starting"
                    .into(),
            );
        }
        let verifier = Verifier::new(self, &provider);
        let verifier =
            verifier.map_err(|why| format!("{prefix}ssl.ca.location or {prefix}ssl.truststore.location: {why}"))?;
        if self.any_host_name {
            tracing::warn!("{prefix}ssl.endpoint.identification.algorithm turns host-name checks off");
        }
        let versions = if self.only_tls13 { &[&rustls::version::TLS13] } else { rustls::DEFAULT_VERSIONS };
        let builder = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(versions);
        let builder = builder.map_err(|error| error.to_string())?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let [certificate, key] = [&self.certificate, &self.key].map(|pem| pem.clone().or(self.keystore.clone()));
        let identity = match (certificate, key) {
            (None, None) => return Ok(builder.with_no_client_auth()),
            (Some(certificate), Some(key)) => Identity::new(certificate, key, self.passwords.clone(), provider),
            _ => Err("mutual TLS needs both a certificate and its key".into()),
        };
        let names =
            format!("{prefix}ssl.certificate.location and {prefix}ssl.key.location, or {prefix}ssl.keystore.location");
        let identity = identity.map_err(|why| format!("{names}: {why}"))?;
        let mut config = builder.with_client_cert_resolver(Arc::new(identity));
        // A resumed session keeps the certificate that it began with, so a renewed one would go unused.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

/// For a client that wants a configuration though it will not use TLS. It trusts nobody.
pub(super) fn unused() -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::new(ErrorKind::Config, error))?;
    Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

/// The program's own provider, if it has installed one.
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(rustls_graviola::default_provider()))
}

/// Our certificate, read anew for each handshake so that a renewed one is used without a restart.
struct Identity {
    certificate: Material,
    key: Material,
    passwords: Passwords,
    provider: Arc<CryptoProvider>,
    /// With what it was made from, since a password takes long to apply.
    last_good: Mutex<Option<([Content; 2], Arc<CertifiedKey>)>>,
}

impl std::fmt::Debug for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Identity")
    }
}

impl Identity {
    fn new(certificate: Material, key: Material, passwords: Passwords, provider: Arc<CryptoProvider>) -> Parsed<Self> {
        let identity = Self { certificate, key, passwords, provider, last_good: Mutex::default() };
        identity.reload().map(|()| identity)
    }

    fn reload(&self) -> Parsed<()> {
        let contents = [self.certificate.read()?, self.key.read()?];
        if self.last_good.lock().as_ref().is_some_and(|(known, _)| *known == contents) {
            return Ok(());
        }
        let chain = contents[0].chain(&self.passwords).map_err(|why| self.certificate.about(&why))?;
        let key = contents[1].key(&self.passwords).map_err(|why| self.key.about(&why))?;
        let loaded = CertifiedKey::from_der(chain, key, &self.provider).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => "the key does not belong to the first certificate".into(),
            rustls::Error::InvalidCertificate(_) => format!("the certificate must be X.509 version 3 ({error})"),
            _ => format!("the key must be RSA of 2048 bits or more, P-256, P-384 or Ed25519 ({error})"),
        })?;
        *self.last_good.lock() = Some((contents, Arc::new(loaded)));
        Ok(())
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _issuers: &[&[u8]], _schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        if let Err(why) = self.reload() {
            tracing::warn!("keeping the client certificate read earlier: {why}");
        }
        self.last_good.lock().as_ref().map(|(_, key)| key.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// The usual checks, with the two allowances that Kafka's other clients make.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    /// The configured certificates. A self-signed broker presents one of them as its own.
    named: Vec<CertificateDer<'static>>,
    any_host_name: bool,
}

impl Verifier {
    fn new(tls: &Tls, provider: &Arc<CryptoProvider>) -> Parsed<Self> {
        let named = tls.ca.as_ref().map(|ca| ca.trusted(tls.ca_password.as_ref())).transpose()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(named.clone().unwrap_or_default());
        if named.is_none() || tls.keeps_system_roots {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let usual = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build();
        let usual = usual.map_err(|_| match named {
            Some(_) => "none of the certificates can be read",
            None => "this system has no root certificates, so name the CA's PEM file",
        })?;
        Ok(Self { usual, named: named.unwrap_or_default(), any_host_name: tls.any_host_name })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        use rustls::Error::InvalidCertificate;
        // Dates are checked before the CA flag, and the name after all else, so neither allowance hides another fault.
        let verdict = match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(InvalidCertificate(Other(why)))
                if format!("{:?}", why.0) == "CaUsedAsEndEntity" && self.named.contains(certificate) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
            }
            verdict => verdict.map(drop),
        };
        match verdict {
            Err(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) if self.any_host_name => Ok(()),
            verdict => verdict,
        }
        .map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
