//! TLS against `redis-cli`, and so against OpenSSL. `tests/compatibility/python` covers redis-py.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use latchdb_testkit::{
    Certificates, Client, ReservedPort, Server, ServerBuilder, assert_contains, find_free_port,
    report_missing_prerequisite, run_command, wait_until,
};

use crate::{create_builder, run_to_completion};

fn configure_tls(certificates: &Certificates) -> ServerBuilder {
    let mut builder = create_builder();
    for (name, path) in certificates.settings() {
        builder.set(name, path);
    }
    builder
}

/// Starts a server that listens only for TLS.
fn start_tls_server(builder: &mut ServerBuilder) -> Server {
    let port = ReservedPort::reserve();
    builder.set("tls-port", port.number).start()
}

/// Finds the `redis-cli` in the directory of `REDIS_SERVER`.
fn find_redis_cli() -> Option<PathBuf> {
    let server = std::env::var_os("REDIS_SERVER");
    if server.is_none() {
        report_missing_prerequisite("REDIS_SERVER");
    }
    Some(PathBuf::from(server?).with_file_name("redis-cli"))
}

/// Whether a client that trusts `authority` and presents the certificate of `identity` is served.
fn is_served(server: &Server, authority: &Certificates, identity: Option<&Certificates>) -> bool {
    let mut command = Command::new(find_redis_cli().unwrap());
    command.args([
        "--tls",
        "-p",
        &server.port().to_string(),
        "--cacert",
        &authority.path("ca.crt"),
    ]);
    if let Some(identity) = identity {
        command.args([
            "--cert",
            &identity.path("client.crt"),
            "--key",
            &identity.path("client.key"),
        ]);
    }
    run_command(command.arg("PING")).stdout == "PONG\n"
}

#[test]
fn tls_auth_clients_determines_which_clients_are_accepted() {
    let Some(_) = find_redis_cli() else { return };
    let (trusted, untrusted) = (Certificates::generate(), Certificates::generate());
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        for (client_auth, expected) in
            [("yes", [true, false, false]), ("optional", [true, true, false]), ("no", [true; 3])]
        {
            let server = start_tls_server(
                configure_tls(&trusted)
                    .set("tls-auth-clients", client_auth)
                    .set("tls-protocols", protocol),
            );
            let served = [Some(&trusted), None, Some(&untrusted)]
                .map(|identity| is_served(&server, &trusted, identity));
            assert_eq!(served, expected, "{client_auth} in {protocol}");
        }
    }
}

#[test]
fn port_0_with_tls_port_opens_no_plaintext_listener() {
    let certificates = Certificates::generate();
    let mut server = start_tls_server(&mut configure_tls(&certificates));
    assert!(server.connect().try_call("SET k plain").is_err());
    server.wait_for_log("closing a TLS connection");
    assert_eq!(server.log().matches("ready to accept").count(), 1);
    assert_contains(&server.log(), &["on tls://127.0.0.1:"]);
}

#[test]
fn stalled_handshake_blocks_no_client_and_times_out() {
    let Some(_) = find_redis_cli() else { return };
    let certificates = Certificates::generate();
    let mut server = start_tls_server(&mut configure_tls(&certificates));
    let [mut silent, mut partial] = [(); 2].map(|()| Client::connect(server.port()));
    partial.send_raw(b"\x16\x03\x01\x02\x00\x01");
    assert!(is_served(&server, &certificates, Some(&certificates)));
    server.wait_for_log("did not finish its TLS handshake");
    for client in [&mut silent, &mut partial] {
        assert!(std::io::read_to_string(client.stream()).is_ok());
    }
}

#[test]
fn renewed_certificates_are_reloaded_and_invalid_ones_are_ignored() {
    let Some(_) = find_redis_cli() else { return };
    let [installed, renewed] = [(); 2].map(|()| Certificates::generate());
    let server = start_tls_server(configure_tls(&installed).set("tls-auth-clients", "no"));
    fs::copy(renewed.path("server.key"), installed.path("server.key")).unwrap();
    wait_until("the mismatched key is reported", || {
        assert!(is_served(&server, &installed, None));
        server.log().contains("keeping the earlier TLS certificates")
    });
    fs::copy(renewed.path("server.crt"), installed.path("server.crt")).unwrap();
    wait_until("the new certificate is served", || is_served(&server, &renewed, None));
}

#[test]
fn rsa_key_with_an_x509_v1_certificate_is_accepted() {
    let Some(_) = find_redis_cli() else { return };
    let files = Certificates::generate();
    files.run_openssl("genrsa -traditional -out server.key 2048");
    files.run_openssl("req -new -key server.key -subj /CN=localhost -out server.csr");
    files.run_openssl("x509 -req -in server.csr -CA ca.crt -CAkey ca.key -out server.crt");
    assert!(is_served(&start_tls_server(&mut configure_tls(&files)), &files, Some(&files)));
}

#[test]
fn ca_directory_is_trusted() {
    let Some(_) = find_redis_cli() else { return };
    let [trusted, additional] = [(); 2].map(|()| Certificates::generate());
    let server =
        start_tls_server(configure_tls(&trusted).set("tls-ca-cert-dir", additional.path("")));
    assert!(is_served(&server, &trusted, Some(&additional)));
}

#[test]
fn invalid_tls_file_is_named_with_the_cause() {
    let files = Certificates::generate();
    files.run_openssl("pkey -in server.key -aes128 -passout pass:secret -out encrypted.key");
    for (name, file, cause) in [
        ("tls-cert-file", "absent.crt", "No such file"),
        ("tls-cert-file", "server.key", "the file contains no certificate"),
        ("tls-key-file", "client.key", "it is not the key of tls-cert-file"),
        ("tls-key-file", "encrypted.key", "the file contains no unencrypted private key"),
        ("tls-ca-cert-file", "ca.key", "the file contains no certificate"),
    ] {
        let mut builder = configure_tls(&files);
        let exit =
            builder.set("tls-port", find_free_port()).set(name, files.path(file)).try_start();
        assert_contains(
            &exit.unwrap_err().log,
            &[&format!("{name} {:?}: {cause}", files.path(file))],
        );
    }
    let mut check = Command::new(crate::LATCHDB);
    check.args([
        "serve",
        "--check",
        "--tls-port",
        "6380",
        "--tls-cert-file",
        &files.path("server.crt"),
    ]);
    let (_, _, errors) =
        run_to_completion(check.args(["--tls-key-file", &files.path("server.key")]));
    assert_contains(&errors, &["set tls-auth-clients to no"]);
}
