fn main() -> std::process::ExitCode {
    pod_importer::run()
}
