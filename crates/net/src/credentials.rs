//! Loads certificates, private keys and trusted CAs from Redis's `tls-*` settings.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use latchdb_settings::{AuthClients, Settings};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, InconsistentKeys, RootCertStore, ServerConfig};

use crate::Error;

pub struct Credentials {
    pub server: Arc<ServerConfig>,
    /// Present if `tls-replication` is enabled.
    pub client: Option<Arc<ClientConfig>>,
}

impl Credentials {
    pub fn load(settings: &Settings) -> Result<Self, Error> {
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
        let provider = Arc::new(ring::default_provider());
        let versions =
            [(settings.tls_protocols.v1_2, &TLS12), (settings.tls_protocols.v1_3, &TLS13)];
        let versions: Vec<_> =
            versions.into_iter().filter(|version| version.0).map(|version| version.1).collect();
        let server_identity = load_identity(
            PemFile::from_setting("tls-cert-file", &settings.tls_cert_file),
            PemFile::from_setting("tls-key-file", &settings.tls_key_file),
            &provider,
        )?
        .ok_or(Error::Incomplete("TLS needs tls-cert-file and tls-key-file"))?;
        let root_store = Arc::new(load_root_certificates(settings)?);

        let verifier = match settings.tls_auth_clients {
            AuthClients::No => WebPkiClientVerifier::no_client_auth(),
            mode => {
                let mut builder = WebPkiClientVerifier::builder_with_provider(
                    root_store.clone(),
                    provider.clone(),
                );
                if mode == AuthClients::Optional {
                    builder = builder.allow_unauthenticated();
                }
                builder.build().or(Err(Error::Incomplete(
                    "checking clients' certificates needs tls-ca-cert-file or tls-ca-cert-dir; \
                     to serve clients without certificates, set tls-auth-clients to no",
                )))?
            }
        };
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(server_identity.clone());

        let mut client = None;
        if settings.tls_replication {
            if root_store.is_empty() {
                let cause = "tls-replication needs tls-ca-cert-file or tls-ca-cert-dir";
                return Err(Error::Incomplete(cause));
            }
            let client_identity = load_identity(
                PemFile::from_setting("tls-client-cert-file", &settings.tls_client_cert_file),
                PemFile::from_setting("tls-client-key-file", &settings.tls_client_key_file),
                &provider,
            )?;
            let config = ClientConfig::builder_with_provider(provider)
                .with_protocol_versions(&versions)?
                .with_root_certificates(root_store)
                .with_client_cert_resolver(client_identity.unwrap_or(server_identity));
            client = Some(Arc::new(config));
        }
        Ok(Self { server: Arc::new(server), client })
    }
}

/// A PEM file, with the name of its setting for error messages.
#[derive(Clone, Copy)]
struct PemFile<'a> {
    setting: &'static str,
    path: &'a Path,
}

impl<'a> PemFile<'a> {
    fn from_setting(setting: &'static str, path: &'a Option<PathBuf>) -> Option<Self> {
        path.as_deref().map(|path| Self { setting, path })
    }

    fn to_error(self, cause: impl Display) -> Error {
        Error::TlsFile { setting: self.setting, path: self.path.into(), cause: cause.to_string() }
    }

    fn read(self) -> Result<Vec<u8>, Error> {
        fs::read(self.path).map_err(|cause| self.to_error(cause))
    }

    fn read_certificates(self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let certificates: Result<_, _> = CertificateDer::pem_slice_iter(&self.read()?).collect();
        certificates.map_err(|cause| self.to_error(cause))
    }

    fn read_nonempty_certificates(self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let certificates = Some(self.read_certificates()?).filter(|list| !list.is_empty());
        certificates.ok_or_else(|| self.to_error("the file contains no certificate in PEM format"))
    }

    fn read_private_key(self) -> Result<PrivateKeyDer<'static>, Error> {
        PrivateKeyDer::from_pem_slice(&self.read()?).map_err(|cause| match cause {
            pem::Error::NoItemsFound => {
                self.to_error("the file contains no unencrypted private key in PEM format")
            }
            cause => self.to_error(cause),
        })
    }
}

fn load_identity(
    chain: Option<PemFile>,
    key: Option<PemFile>,
    provider: &CryptoProvider,
) -> Result<Option<Arc<SingleCertAndKey>>, Error> {
    let (chain, key) = match (chain, key) {
        (Some(chain), Some(key)) => (chain, key),
        (Some(chain), None) => return Err(chain.to_error("no key file is set for it")),
        (None, Some(key)) => return Err(key.to_error("no certificate file is set for it")),
        (None, None) => return Ok(None),
    };
    let signer = provider
        .key_provider
        .load_private_key(key.read_private_key()?)
        .map_err(|cause| key.to_error(cause))?;
    let pair = CertifiedKey::new(chain.read_nonempty_certificates()?, signer);
    // Any other error means that rustls cannot parse the certificate (X.509 version 1, for
    // example). That is harmless, because rustls only has to send it to the peer.
    if pair.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(key.to_error(format_args!("it is not the key of {}", chain.setting)));
    }
    Ok(Some(Arc::new(pair.into())))
}

fn load_root_certificates(settings: &Settings) -> Result<RootCertStore, Error> {
    let mut store = RootCertStore::empty();
    let mut add_roots = |file: PemFile, certificates: Vec<CertificateDer>| {
        certificates.into_iter().try_for_each(|certificate| {
            store.add(certificate).map_err(|cause| file.to_error(cause))
        })
    };
    if let Some(file) = PemFile::from_setting("tls-ca-cert-file", &settings.tls_ca_cert_file) {
        add_roots(file, file.read_nonempty_certificates()?)?;
    }
    if let Some(directory) = PemFile::from_setting("tls-ca-cert-dir", &settings.tls_ca_cert_dir) {
        for entry in fs::read_dir(directory.path).map_err(|cause| directory.to_error(cause))? {
            let path = entry.map_err(|cause| directory.to_error(cause))?.path();
            if path.is_file() {
                let file = PemFile { path: &path, ..directory };
                add_roots(file, file.read_certificates()?)?;
            }
        }
    }
    Ok(store)
}
