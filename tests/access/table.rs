//! ACL rules have the same meaning as in Redis: the same categories and key permissions.

use std::collections::BTreeSet;

use latchdb_engine::command;
use latchdb_testkit::generator::{Generator, find_command_spec};
use latchdb_testkit::{Client, ReferenceServer, Server, for_each_seed};

use crate::LATCHDB;

fn list_names(client: &mut Client, request: &str) -> BTreeSet<String> {
    client.call(request).items().iter().map(|name| name.text().into()).collect()
}

#[test]
fn each_category_has_the_same_commands_as_in_redis() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let servers = [Server::latchdb(LATCHDB), redis.builder().start()];
    let [mut latchdb, mut oracle] = servers.each_ref().map(Server::connect);
    let common_commands =
        &list_names(&mut latchdb, "COMMAND LIST") & &list_names(&mut oracle, "COMMAND LIST");
    for category in list_names(&mut oracle, "ACL CAT") {
        let members =
            |client| &list_names(client, &format!("ACL CAT {category}")) & &common_commands;
        assert_eq!(members(&mut latchdb), members(&mut oracle), "@{category}");
    }
}

#[test]
fn rule_may_name_any_command_of_redis() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let servers = [Server::latchdb(LATCHDB), redis.builder().start()];
    let [mut latchdb, mut oracle] = servers.each_ref().map(Server::connect);
    for name in list_names(&mut oracle, "COMMAND LIST") {
        latchdb.assert_reply(&format!("ACL SETUSER app +{name} -{name}"), "OK");
    }
}

#[test]
fn requests_need_the_same_key_permissions_as_in_redis() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let servers = [Server::latchdb(LATCHDB), redis.builder().start()];
    let mut clients = servers.each_ref().map(Server::connect);
    let redis_commands = list_names(&mut clients[1], "COMMAND LIST");
    for client in &mut clients {
        client.assert_reply("ACL SETUSER app +@all %R~*:0 %W~*:1 ~s*:2 ~l*:2", "OK");
    }
    let commands: Vec<_> = command::top_level_commands()
        .iter()
        .filter(|command| !command.keys.is_empty() && redis_commands.contains(&command.name))
        .collect();
    for_each_seed(10, |seed| {
        let mut generator = Generator::new(seed, |_| true);
        for request in commands.iter().map(|command| generator.generate_request_for(command)) {
            let mut call_both = |prefix: &[&str]| {
                let prefix = prefix.iter().map(|argument| argument.as_bytes());
                let argv: Vec<_> = prefix.chain(request.argv.iter().map(Vec::as_slice)).collect();
                clients.each_mut().map(|client| client.call_args(&argv).to_string())
            };
            // A malformed request never runs, so its permission result is irrelevant.
            let keys = call_both(&["COMMAND", "GETKEYS"]);
            if keys[0] != keys[1] || keys[0].starts_with('-') {
                continue;
            }
            let [actual, expected] =
                call_both(&["ACL", "DRYRUN", "app"]).map(|reply| reply == "OK");
            let name = find_command_spec(&request).map_or("", |command| &command.name);
            let reveals_contents = matches!(name, "xclaim" | "xautoclaim")
                || name == "zadd" && request.has_argument("INCR");
            assert!(
                actual == expected || expected && reveals_contents,
                "{request}: permitted by latchdb: {actual}, by Redis: {expected}"
            );
        }
    });
}
