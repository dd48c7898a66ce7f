//! `latchdb serve`.

mod flags;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use clap::ValueHint;
use latchdb_config::{ConfigError, Configuration};
use latchdb_server::{logging, supervision};
use latchdb_settings::{LogLevel, Settings};
use latchdb_wal::{Disk, OsDisk};
use tracing::{error, info, warn};

use self::flags::SettingFlags;
use crate::data::format::{format_migrate_error, format_wal_error};

const EXAMPLES: &str = "\
Examples:
  latchdb serve
      On 127.0.0.1:6379, with every write synced to ./latchdb-data
  latchdb serve /etc/redis/redis.conf --check
      Show the settings in a file, and its unsupported directives
  latchdb serve /etc/redis/redis.conf --dir /var/lib/latchdb
      Use Redis's file, with every write still synced
  latchdb serve --port 0 --unixsocket /run/latchdb/latchdb.sock --unixsocketperm 770
      Only on a Unix socket
  latchdb serve --port 0 --tls-port 6380 --bind '* -::*' --tls-cert-file server.crt \\
                --tls-key-file server.key --tls-ca-cert-file ca.crt
      Only with TLS, for clients whose certificates ca.crt has signed";

/// The exit status for an invalid configuration, the same as for clap's usage errors.
const INVALID_CONFIGURATION: u8 = 2;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("daemonize reads {0:?} twice, so it must be a regular file")]
    ConfigNotRegularFile(PathBuf),
    #[error("cannot daemonize: {0}")]
    Daemonize(io::Error),
    #[error("the server did not start ({0})")]
    DaemonExited(ExitStatus),
    #[error("{}", format_migrate_error(.0))]
    RedisData(#[from] latchdb_migrate::Error),
    #[error("cannot create {path:?}: {cause}")]
    CreateDirectory { path: PathBuf, cause: io::Error },
    #[error("cannot write logfile {path:?}: {cause}")]
    OpenLog { path: PathBuf, cause: io::Error },
    #[error("{}", format_wal_error(cause, directory))]
    Wal { directory: PathBuf, cause: Box<latchdb_wal::Error> },
    #[error(transparent)]
    Server(Box<latchdb_server::Error>),
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// A configuration file, in Redis's format. Flags override it
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Validate the configuration, print the settings that differ from their defaults, and exit
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

pub fn run(Flags { file, check: is_check_only, settings }: Flags) -> ExitCode {
    let result = match latchdb_config::load(file.as_deref(), &settings.0) {
        Err(errors) => return print_config_errors(&errors),
        Ok(configuration) if is_check_only => return check_configuration(&configuration),
        Ok(configuration) if supervision::must_detach(&configuration.settings) => {
            start_daemon(file.as_deref(), &configuration.settings)
        }
        Ok(configuration) => run_server(configuration),
    };
    result.unwrap_or_else(|cause| {
        eprintln!("error: {cause}");
        ExitCode::FAILURE
    })
}

fn print_config_errors(errors: &[ConfigError]) -> ExitCode {
    const MAX_PRINTED_ERRORS: usize = 20;
    errors.iter().take(MAX_PRINTED_ERRORS).for_each(|error| eprintln!("error: {error}"));
    if errors.len() > MAX_PRINTED_ERRORS {
        eprintln!("and {} more", errors.len() - MAX_PRINTED_ERRORS);
    }
    ExitCode::from(INVALID_CONFIGURATION)
}

fn format_ignored_directives(Configuration { ignored, .. }: &Configuration) -> Option<String> {
    let names = ignored.join(", ");
    (!ignored.is_empty()).then(|| format!("these directives have no effect in latchdb: {names}"))
}

fn check_configuration(configuration: &Configuration) -> ExitCode {
    format_ignored_directives(configuration).inspect(|note| eprintln!("note: {note}"));
    configuration.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    if let Err(cause) = latchdb_server::validate_settings(&configuration.settings) {
        eprintln!("error: {cause}");
        return ExitCode::from(INVALID_CONFIGURATION);
    }
    let defaults = Settings::default();
    for setting in Settings::ALL {
        let value = (setting.get)(&configuration.settings);
        if value != (setting.get)(&defaults) {
            let formatted =
                if setting.is_secret { "(redacted)".into() } else { format!("{value:?}") };
            // A closed output does not change the exit code.
            let _ = writeln!(io::stdout(), "{} {formatted}", setting.name());
        }
    }
    ExitCode::SUCCESS
}

fn start_daemon(file: Option<&Path>, settings: &Settings) -> Result<ExitCode, Error> {
    if let Some(file) = file.filter(|file| !file.is_file()) {
        return Err(Error::ConfigNotRegularFile(file.into()));
    }
    if settings.logfile.is_none() {
        eprintln!("warning: without a logfile, a daemon's log is lost once it is ready");
    }
    match supervision::detach().map_err(Error::Daemonize)? {
        None => Ok(ExitCode::SUCCESS),
        Some(status) => Err(Error::DaemonExited(status)),
    }
}

fn run_server(configuration: Configuration) -> Result<ExitCode, Error> {
    let Settings { dir, logfile, loglevel, .. } = configuration.settings.clone();
    latchdb_migrate::reject_redis_directory(&dir, &configuration.redis_files)?;
    let log_path = logfile.as_deref().unwrap_or(Path::new(""));
    if log_path.parent() == Some(&dir) {
        let result = OsDisk::new(&dir).create_directory();
        result.map_err(|cause| Error::CreateDirectory { path: dir.clone(), cause })?;
    }
    logging::init(&configuration.settings)
        .map_err(|cause| Error::OpenLog { path: log_path.into(), cause })?;
    format_ignored_directives(&configuration).inspect(|note| info!("{note}"));
    configuration.warnings.iter().for_each(|warning| warn!("{warning}"));

    let cause =
        match latchdb_server::serve(configuration.settings, &configuration.configured_names, || {
            crate::ALLOCATOR.allocated()
        }) {
            Ok(()) => return Ok(ExitCode::SUCCESS),
            Err(latchdb_server::Error::Wal(cause)) => {
                Error::Wal { directory: dir, cause: cause.into() }
            }
            Err(cause) => Error::Server(cause.into()),
        };
    error!("{cause}");
    let has_reached_stderr = logfile.is_none() && loglevel != LogLevel::Nothing;
    if has_reached_stderr { Ok(ExitCode::FAILURE) } else { Err(cause) }
}
