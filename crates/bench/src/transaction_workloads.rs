//! The jobs that use `TX.EXEC`, transaction ids and reservations. The baselines do the same with scripts.

use crate::job::Job;
use crate::workloads::{ORDER_COMMANDS, ORDER_IDS, Product, build_order};

const ACCOUNT_COUNT: u32 = 10_000;
const BACKLOG_COUNT: u32 = 1_000_000;
/// 36 bytes, as long as a UUID.
const ID: &str = "{unique}-{serial}-{unique}-{serial}-";

fn format_exec(options: &str, commands: &[&str]) -> String {
    let counted =
        commands.iter().map(|command| format!(" {} {command}", command.split(' ').count()));
    format!("TX.EXEC{options}{}", counted.collect::<String>())
}

fn build_order_with_options(options: &str) -> Job {
    Job::with_ids(ORDER_IDS)
        .send(&format_exec(options, &ORDER_COMMANDS), "*4 :# :# :# +OK")
        .with_preload(build_order(Product::Latchdb))
}

pub fn build_exec_order(_: Product) -> Job {
    build_order_with_options("")
}

pub fn build_exec_order_with_id(_: Product) -> Job {
    build_order_with_options(&format!(" ID {ID}"))
}

pub fn build_transfer(product: Product) -> Job {
    const TRANSFER: &str = "
        if redis.call('exists', KEYS[1]) == 1 then return 0 end
        if tonumber(redis.call('get', KEYS[2])) < tonumber(ARGV[1]) then return -1 end
        redis.call('decrby', KEYS[2], ARGV[1])
        redis.call('incrby', KEYS[3], ARGV[1])
        redis.call('set', KEYS[1], 1, 'PX', 3600000)
        return 1";
    let accounts = Job::with_ids(ACCOUNT_COUNT).send("SET account:{id} 1000000", "+OK");
    let job = Job::with_ids(ACCOUNT_COUNT).with_preload(accounts);
    if product != Product::Latchdb {
        return job.eval(TRANSFER, &format!("3 {ID} account:{{id}} account:{{other}} 1"), ":1");
    }
    let commands = ["TX.ASSERT GE 0 DECRBY account:{id} 1", "INCRBY account:{other} 1"];
    job.send(&format_exec(&format!(" ID {ID}"), &commands), "*2 :# :#")
}

pub fn build_reservation(product: Product) -> Job {
    const RESERVE: &str = "
        local state = redis.call('hget', KEYS[1], 'state')
        if state == 'cancelled' then return redis.error_reply('TXCANCELLED') end
        if state then return 0 end
        if tonumber(redis.call('get', KEYS[2])) < tonumber(ARGV[1]) then
            return redis.error_reply('INSUFFICIENT')
        end
        redis.call('decrby', KEYS[2], ARGV[1])
        redis.call('hset', KEYS[1], 'state', 'pending', 'key', KEYS[2], 'amount', ARGV[1])
        return 1";
    const CONFIRM: &str = "
        local state = redis.call('hget', KEYS[1], 'state')
        if state == 'committed' then return 0 end
        if state ~= 'pending' then return redis.error_reply('TXCANCELLED') end
        redis.call('hset', KEYS[1], 'state', 'committed')
        redis.call('pexpire', KEYS[1], 3600000)
        return 1";
    let job = Job::new().set_up(&["SET", "stock", "1000000000000"]);
    if product != Product::Latchdb {
        let reserved = job.eval(RESERVE, &format!("2 {ID} stock 1"), ":1").then();
        return reserved.eval(CONFIRM, &format!("1 {ID}"), ":1");
    }
    let reserved = job.send(&format!("TX.RESERVE {ID} DEBIT stock 1"), ":1").then();
    reserved.send(&format!("TX.CONFIRM {ID}"), ":1")
}

pub fn build_reservation_with_backlog(_: Product) -> Job {
    let backlog = Job::with_ids(BACKLOG_COUNT).send("TX.RESERVE pending:{id} DEBIT stock 1", ":1");
    build_reservation(Product::Latchdb).with_preload(backlog)
}

pub fn build_finished_ids(product: Product) -> Job {
    let job = Job::with_ids(BACKLOG_COUNT);
    match product {
        Product::Latchdb => job.send(&format_exec(&format!(" ID {ID}"), &["INCR n"]), "*1 :#"),
        _ => job.send(&format!("SET {ID} {{n}} PX 3600000"), "+OK"),
    }
}
