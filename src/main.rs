use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Under `RLIMIT_AS`, executes the program again with allocators that reserve little address space. By default mimalloc
/// reserves 1 GiB before `main` starts, and glibc 64 MiB for each thread. Both read their options from the environment.
#[cfg(unix)]
fn restart_with_small_arenas() {
    use std::os::unix::process::CommandExt;

    const ARENA_SIZE: &str = "MIMALLOC_ARENA_RESERVE";
    if tickwright_core::limits::get_address_space_limit().is_some()
        && std::env::var_os(ARENA_SIZE).is_none()
        && let Ok(program) = std::env::current_exe()
    {
        let mut command = std::process::Command::new(program);
        // If `exec` fails, this process continues with the default arenas.
        _ = command.args(std::env::args_os().skip(1)).env(ARENA_SIZE, "32MiB").env("MALLOC_ARENA_MAX", "1").exec();
    }
}

fn main() -> ExitCode {
    #[cfg(unix)]
    restart_with_small_arenas();
    // Arrays from this size in KiB on grow by remapping their pages, and not by a copy into new ones.
    mimalloc::option_set(mimalloc::sys::mi_option_remap_threshold, 4 << 10);
    let status = tickwright::cli::main(std::env::args_os());
    // The kernel is about to free every page, so the allocator's exit handler need not return any.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, -1);
    ExitCode::from(status)
}
