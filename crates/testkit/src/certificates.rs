//! A temporary certificate authority, generated with the `run_openssl` command.

use crate::{TestDirectory, run_command};

/// A directory with `ca.crt` and two key pairs signed by it: `server.crt` and `server.key`, valid
/// for `localhost` and the loopback addresses, and `client.crt` and `client.key`.
pub struct Certificates(TestDirectory);

impl Certificates {
    #[track_caller]
    pub fn generate() -> Self {
        let certificates = Self(TestDirectory::new());
        let signing_options = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
        let name_options = "-addext subjectAltName=DNS:localhost,IP:127.0.0.1,IP:::1";
        certificates.issue_certificate("ca", "-addext keyUsage=keyCertSign");
        certificates.issue_certificate("server", &format!("{signing_options} {name_options}"));
        certificates.issue_certificate("client", signing_options);
        certificates
    }

    #[track_caller]
    fn issue_certificate(&self, name: &str, options: &str) {
        self.run_openssl(&format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
        ));
    }

    /// Runs `run_openssl` in the directory. `arguments` is split at spaces.
    #[track_caller]
    pub fn run_openssl(&self, arguments: &str) {
        run_command(&mut self.0.build_command("openssl", arguments)).assert_success();
    }

    pub fn path(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }

    /// The TLS settings that make a server use these files.
    pub fn settings(&self) -> [(&'static str, String); 3] {
        [
            ("tls-cert-file", self.path("server.crt")),
            ("tls-key-file", self.path("server.key")),
            ("tls-ca-cert-file", self.path("ca.crt")),
        ]
    }
}
