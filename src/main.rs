fn main() -> std::process::ExitCode {
    startline::run()
}
