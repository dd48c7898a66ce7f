//! The specification of one command: its syntax, flags, key positions and handler.

use latchdb_store::Version;

use super::{Args, Flags, KeyAccess, KeySpec, ResourceSpec, SecretSpec, Wrapped};
use crate::error::{Error, Result};
use crate::execution::Context;

pub(crate) type Handler = fn(&mut Context, &mut Args) -> Result;
/// Parses the `argv` of a wrapper command.
pub(super) type ParseWrapper = for<'a> fn(&'a [&'a [u8]]) -> Result<Wrapped<'a>>;

/// Computes the key access of one request from its `argv`.
type ResolveAccess = fn(&[&[u8]]) -> KeyAccess;

/// A family of commands. Most groups are also an ACL category.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CommandGroup {
    #[default]
    Generic,
    String,
    Bitmap,
    Hash,
    List,
    Set,
    SortedSet,
    Stream,
    PubSub,
    Scripting,
    Transactions,
    Lock,
    Connection,
    Server,
}

pub struct CommandSpec {
    /// In lower case; a subcommand's is `parent|name`.
    pub name: String,
    /// The syntax, as in `SET key value [NX|XX]`.
    pub usage: &'static str,
    pub summary: &'static str,
    pub group: CommandGroup,
    /// The length of `argv`, including the name. A negative arity is a minimum.
    pub arity: isize,
    pub flags: Flags,
    /// The version that introduced it. A group replicates ACL rules that name it only from then on.
    pub since: Version,
    pub keys: Vec<(KeySpec, KeyAccess)>,
    pub resources: Option<ResourceSpec>,
    pub secrets: Option<SecretSpec>,
    pub subcommands: Vec<CommandSpec>,
    /// The number of leading elements of `argv` that form the name.
    pub name_argc: usize,
    /// The index in `argv` of the first field or member, for a request without options.
    pub member_index: Option<usize>,
    /// A dense index over all commands and subcommands, starting at 0.
    pub id: usize,
    pub(crate) handler: Handler,
    pub(super) parse_wrapper: Option<ParseWrapper>,
    /// Set if a request's arguments can reduce the access that `keys` declares.
    access_resolver: Option<ResolveAccess>,
    /// ACL categories that replace the group's category.
    pub(super) category_overrides: Option<&'static [&'static str]>,
}

/// Builder methods.
impl CommandSpec {
    pub(crate) fn new(usage: &'static str, arity: isize, handler: Handler) -> Self {
        Self {
            name: usage.split(' ').next().unwrap_or_default().to_ascii_lowercase(),
            usage,
            summary: "",
            group: CommandGroup::default(),
            arity,
            flags: Flags::empty(),
            since: Version::V1,
            keys: Vec::new(),
            resources: None,
            secrets: None,
            subcommands: Vec::new(),
            name_argc: 1,
            member_index: (usage.split(' ').filter(|token| !token.starts_with('[')))
                .position(|token| matches!(token, "field" | "member")),
            id: 0,
            handler,
            parse_wrapper: None,
            access_resolver: None,
            category_overrides: None,
        }
    }

    /// A command that only contains subcommands.
    pub(crate) fn container(name: &'static str) -> Self {
        Self::new(name, -2, |_, args| Err(args.command().arity_error()))
    }

    pub(crate) fn flags(self, flags: Flags) -> Self {
        Self { flags, ..self }
    }

    pub fn since(self, since: Version) -> Self {
        Self { since, ..self }
    }

    pub(crate) fn summary(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    pub(crate) fn inspects(self, keys: KeySpec) -> Self {
        self.with_keys(keys, KeyAccess::Inspect)
    }

    pub(crate) fn reads(self, keys: KeySpec) -> Self {
        self.with_keys(keys, KeyAccess::Read)
    }

    pub(crate) fn writes(self, keys: KeySpec) -> Self {
        self.with_keys(keys, KeyAccess::Write)
    }

    pub(crate) fn updates(self, keys: KeySpec) -> Self {
        self.with_keys(keys, KeyAccess::Update)
    }

    /// `access` receives a request of valid arity, which may be otherwise malformed.
    pub(crate) fn narrowed_by(self, access: ResolveAccess) -> Self {
        Self { access_resolver: Some(access), ..self }
    }

    pub(crate) fn resources(self, resources: ResourceSpec) -> Self {
        Self { resources: Some(resources), ..self }
    }

    pub(crate) fn secrets(self, secrets: SecretSpec) -> Self {
        Self { secrets: Some(secrets), ..self }
    }

    /// Adds `flags` to every subcommand added so far, including `HELP`.
    pub(crate) fn with_shared_flags(mut self, flags: Flags) -> Self {
        self.subcommands.iter_mut().for_each(|subcommand| subcommand.flags |= flags);
        self
    }

    /// Removes the `HELP` subcommand from the group's ACL category.
    pub(crate) fn with_uncategorized_help(mut self) -> Self {
        let help = self.subcommands.last_mut().expect("HELP is the last subcommand");
        help.category_overrides = Some(&[]);
        self
    }

    /// Replaces the group's ACL category, for the command and the subcommands added so far.
    pub(crate) fn with_categories(mut self, categories: &'static [&'static str]) -> Self {
        self.subcommands
            .iter_mut()
            .for_each(|subcommand| subcommand.category_overrides = Some(categories));
        Self { category_overrides: Some(categories), ..self }
    }

    /// Marks a wrapper command, which inherits the flags and keys of the commands that it runs.
    pub(crate) fn wraps(self, parse_wrapper: ParseWrapper) -> Self {
        Self { parse_wrapper: Some(parse_wrapper), ..self }
    }

    fn with_keys(mut self, keys: KeySpec, access: KeyAccess) -> Self {
        self.keys.push((keys, access));
        self
    }

    /// Adds subcommands, whose usage starts with both names, and a `HELP` that lists them.
    pub(crate) fn subcommands(mut self, subcommands: impl IntoIterator<Item = Self>) -> Self {
        let help = Self::new("... HELP", 2, help).summary("Lists these subcommands.");
        for mut subcommand in subcommands.into_iter().chain([help]) {
            let short_name = subcommand.usage.split(' ').nth(1).expect("a subcommand's name");
            subcommand.name = format!("{}|{}", self.name, short_name.to_ascii_lowercase());
            subcommand.name_argc = 2;
            self.subcommands.push(subcommand);
        }
        self
    }

    pub(crate) fn in_group(mut self, group: CommandGroup) -> Self {
        self.subcommands.iter_mut().for_each(|subcommand| subcommand.group = group);
        Self { group, ..self }
    }

    pub(super) fn assign_ids(&mut self, next_id: &mut usize) {
        self.id = *next_id;
        *next_id += 1;
        self.subcommands.iter_mut().for_each(|subcommand| subcommand.assign_ids(next_id));
    }
}

/// Queries.
impl CommandSpec {
    /// Whether the command has at least one of `flags`.
    #[inline]
    pub fn has_flag(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    #[inline]
    pub fn accepts_argc(&self, argc: usize) -> bool {
        if self.arity < 0 { argc >= self.arity.unsigned_abs() } else { argc as isize == self.arity }
    }

    /// The syntax after the name.
    pub fn argument_syntax(&self) -> &'static str {
        self.usage.splitn(self.name_argc + 1, ' ').nth(self.name_argc).unwrap_or_default()
    }

    #[inline]
    pub fn is_wrapper(&self) -> bool {
        self.parse_wrapper.is_some()
    }

    /// The keys of a request, excluding those of a wrapped command.
    #[inline]
    pub fn find_keys<'a>(&self, argv: &[&'a [u8]]) -> impl Iterator<Item = (&'a [u8], KeyAccess)> {
        self.keys.iter().flat_map(move |&(keys, access)| {
            let access = self.resolve_access(argv, access);
            keys.iter_positions(argv).map(move |index| (argv[index], access))
        })
    }

    /// The access of one request to keys for which the specification declares `access`.
    #[inline]
    pub fn resolve_access(&self, argv: &[&[u8]], access: KeyAccess) -> KeyAccess {
        self.access_resolver.map_or(access, |resolve| resolve(argv))
    }

    pub fn find_subcommand(&self, name: &[u8]) -> Option<&Self> {
        let name_offset = self.name.len() + 1;
        self.subcommands.iter().find(|subcommand| {
            name.eq_ignore_ascii_case(&subcommand.name.as_bytes()[name_offset..])
        })
    }

    pub(crate) fn nesting_error(&self) -> Error {
        format!("ERR '{}' cannot run inside another command", self.name).into()
    }

    pub(crate) fn arity_error(&self) -> Error {
        format!("ERR wrong number of arguments for '{}' command", self.name).into()
    }
}

fn help(cx: &mut Context, args: &mut Args) -> Result {
    let parent = super::find_command(args.call().argv[0]).expect("the request was looked up");
    cx.reply.array(1 + 2 * parent.subcommands.len());
    cx.reply.status(format!(
        "{} <subcommand> [<arg> ...], where the subcommand is one of:",
        parent.usage
    ));
    for subcommand in &parent.subcommands {
        cx.reply.status(subcommand.usage.split_once(' ').unwrap_or_default().1);
        cx.reply.status(format!("    {}", subcommand.summary));
    }
    Ok(())
}
