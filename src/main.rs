fn main() -> std::process::ExitCode {
    bcsdns::main()
}
