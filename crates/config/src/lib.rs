//! Builds the server's settings from a file in Redis's format and from flags, which override it.

mod builder;
mod compatibility;
mod directives;
mod error;
#[cfg(test)]
mod tests;

use std::path::Path;

use builder::ConfigBuilder;
pub use builder::{Configuration, Flag};
pub use error::ConfigError;

/// Loads the configuration. Reports all errors at once, so that one edit can fix them.
pub fn load(file: Option<&Path>, flags: &[Flag]) -> Result<Configuration, Vec<ConfigError>> {
    let mut builder = ConfigBuilder::default();
    let mut errors = Vec::new();
    if let Some(file) = file {
        builder.apply_redis_defaults();
        for directive in directives::read_directives(file) {
            let result = directive.and_then(|directive| builder.apply_directive(&directive));
            errors.extend(result.err());
        }
    }
    errors.extend(flags.iter().filter_map(|flag| builder.apply_flag(flag).err()));
    if errors.is_empty() { builder.build().map_err(|error| vec![error]) } else { Err(errors) }
}
