//! Installed Redis and Valkey binaries, against which tests and benchmarks compare latchdb.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{ServerBuilder, report_missing_prerequisite};

/// The release whose replies latchdb matches.
const ORACLE_RELEASE: &str = "8.8";

/// An installed `redis-server` or `valkey-server`.
///
/// The `require_` constructors call [`report_missing_prerequisite`] before they return `None`.
/// All constructors panic if their environment variable names the wrong program.
#[derive(Debug, Clone)]
pub struct ReferenceServer {
    program: PathBuf,
    version: String,
}

impl ReferenceServer {
    /// The program that `REDIS_SERVER` names, or else `redis-server` in `PATH`.
    pub fn find_redis() -> Option<Self> {
        Self::find_program("REDIS_SERVER", "redis-server", "Redis")
    }

    /// The program that `VALKEY_SERVER` names, or else `valkey-server` in `PATH`.
    pub fn find_valkey() -> Option<Self> {
        Self::find_program("VALKEY_SERVER", "valkey-server", "Valkey")
    }

    /// Redis 8.8, the test oracle, from `REDIS_SERVER` or `PATH`.
    pub fn require_oracle() -> Option<Self> {
        Self::require_release("REDIS_SERVER", "redis-server", "Redis", ORACLE_RELEASE)
    }

    /// Valkey 9, from `VALKEY_SERVER`.
    pub fn require_valkey() -> Option<Self> {
        Self::require_release("VALKEY_SERVER", "", "Valkey", "9")
    }

    /// Redis 6.2 from `REDIS_6_SERVER` if `major` is 6, or Redis 7.0 from `REDIS_7_SERVER`.
    pub fn require_old_redis(major: u8) -> Option<Self> {
        let release = if major == 6 { "6.2" } else { "7.0" };
        Self::require_release(&format!("REDIS_{major}_SERVER"), "", "Redis", release)
    }

    fn require_release(
        variable: &str,
        default: &str,
        product: &str,
        release: &str,
    ) -> Option<Self> {
        match Self::find_program(variable, default, product) {
            Some(server) if server.version.starts_with(&format!("{release}.")) => Some(server),
            Some(Self { version, .. }) if std::env::var_os(variable).is_some() => {
                panic!("{variable} names {product} {version}, expected {release}")
            }
            _ => {
                report_missing_prerequisite(&format!("{product} {release} (set {variable})"));
                None
            }
        }
    }

    /// For example `8.8.0`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Returns a builder for this server, with RDB snapshots disabled.
    pub fn builder(&self) -> ServerBuilder {
        ServerBuilder::redis(&self.program)
    }

    fn find_program(variable: &str, default: &str, product: &str) -> Option<Self> {
        let configured_path = std::env::var_os(variable);
        let program = PathBuf::from(configured_path.clone().unwrap_or_else(|| default.into()));
        let Some(version) = query_version(&program, product) else {
            assert!(
                configured_path.is_none(),
                "{variable} is {program:?}, which does not run as {product}"
            );
            return None;
        };
        Some(Self { program, version })
    }
}

/// Returns the version of `program` if it is `product`. Valkey installs a `redis-server` alias.
fn query_version(program: &Path, product: &str) -> Option<String> {
    let output = String::from_utf8(Command::new(program).arg("--version").output().ok()?.stdout);
    let banner = output.ok()?;
    let mut fields = banner.strip_prefix(product)?.split_whitespace();
    fields.find_map(|field| field.strip_prefix("v=")).map(str::to_owned)
}
