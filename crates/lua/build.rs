//! Compiles the unmodified Lua 5.1 of the `lua-src` crate, with `c/overrides.h` as its user header.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=c");

    // `lua-src` accepts extra compiler flags only through the environment. The include path is
    // relative to this package, because `CFLAGS` is split at spaces.
    let flags = env::var("CFLAGS").unwrap_or_default() + " -Ic -DLUA_USER_H=<overrides.h>";
    #[allow(unsafe_code)]
    // SAFETY: the build script has no other thread.
    unsafe {
        env::set_var("CFLAGS", flags)
    };

    let artifacts = lua_src::Build::new().build(lua_src::Lua51);
    println!("cargo::rustc-link-search=native={}", artifacts.lib_dir().display());
    for library in artifacts.libs() {
        // `mlua-sys` calls into the library, but follows this crate on the linker's command line.
        println!("cargo::rustc-link-lib=static:+whole-archive={library}");
    }
}
