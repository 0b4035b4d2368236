//! The `zernel` command.

fn main() -> std::process::ExitCode {
    zernel_daemon::cli::main()
}
