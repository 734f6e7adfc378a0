// The command line's grammar and help.

#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdio>

#include "absl/strings/str_replace.h"
#include "cli/commands.h"
#include "cli/python.h"
#include "cli/terminal.h"
#include "io/system/remote.h"
#include "tfmt/plugin.h"
#include "tfmt/staging.h"

namespace tfmt::cli {
namespace {

using Command = void (*)(const Arguments&);

class Grammar {
 public:
  explicit Grammar(const Python* python) {
    arguments_.python = python;
    app_.footer(
        "Run 'tfmt COMMAND --help' for examples.\n"
        "The exit status is 0 for success, 1 for bad data or a difference, and 2 for bad usage.");
    app_.set_version_flag("--version", "tfmt " TFMT_VERSION);
    AddCommonOptions(&app_, arguments_);
    app_.require_subcommand(0, 1);
    Add("formats", "List the kinds of format, with examples", ListFormats, "tfmt formats");
    AddLayout();
    AddConvert();
    AddPack();
    CLI::App* inspect = Add("inspect", "List a file's tensors and metadata", Inspect,
                            "tfmt inspect model.tfmt --hash");
    AddInput(inspect, "FILE");
    inspect->add_flag("--hash", arguments_.hash,
                      "Add each tensor's hash, which is the same in any layout");
    AddInput(
        Add("verify", "Check a file's structure and checksums", Verify, "tfmt verify model.tfmt"),
        "FILE");
    CLI::App* diff =
        Add("diff", "Compare two models by value, whatever their layouts", DiffFiles,
            "tfmt diff model.safetensors packed.tfmt\n"
            "  tfmt diff model.safetensors int8.tfmt --tolerance 0.05\n"
            "Repeat the --only, --exclude and --rename of the conversion that made B.");
    AddInput(diff, "A");
    diff->add_option("B", arguments_.output, "The file to compare it with")->required();
    diff->add_option("--tolerance", arguments_.tolerance,
                     "Accept tensors whose relative RMS error is at most this, in any dtype")
        ->type_name("ERROR");
    diff->add_flag("--tensors-only", arguments_.tensors_only,
                   "Do not compare the keys of the metadata and of folders' configs");
    diff->add_option("--imatrix", arguments_.imatrix,
                     "Rank the tensors by what the model loses, by this importance matrix")
        ->type_name("FILE");
    AddSelection(diff);
    AddOptimize();
    AddRun();
    Add("devices", "List the OpenCL devices, with their alignments and limits", ListDevices,
        "tfmt devices");
  }

  // Returns the exit status.
  int Run(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      std::string complaint = Complaint(error, argv[1]);
      for (int i = 1; i < argc; ++i)
        absl::StrReplaceAll({{argv[i], WithoutSecrets(argv[i])}}, &complaint);
      PrintNote(complaint);
      return 2;
    }
    if (command_ == nullptr) {
      std::fputs(app_.help().c_str(), stderr);
      return 2;
    }
    // Files are replaced last, so that a command that fails changes none. It reports them only
    // when they are in place.
    StagedSaves saves;
    if (command_ != DiffFiles && !arguments_.output.empty()) HoldOutput();
    for (const std::string& plugin : arguments_.plugins) Unwrap(LoadPlugin(plugin));
    for (const std::string& file : arguments_.definitions) Unwrap(DefineEncoding(file));
    command_(arguments_);
    CheckOutput();
    Unwrap(saves.Commit());
    FlushOutput();
    return 0;
  }

 private:
  CLI::App* Add(const std::string& name, const std::string& summary, Command command,
                const std::string& examples) {
    names_.push_back(name);
    CLI::App* sub = app_.add_subcommand(name, summary);
    AddCommonOptions(sub, after_command_);
    sub->footer("Examples:\n  " + examples);
    sub->callback([this, command] {
      command_ = command;
      arguments_.json = arguments_.json || after_command_.json;
      arguments_.no_map = arguments_.no_map || after_command_.no_map;
      for (const std::string& plugin : after_command_.plugins) arguments_.plugins.push_back(plugin);
      for (const std::string& file : after_command_.definitions)
        arguments_.definitions.push_back(file);
    });
    return sub;
  }

  // These may come before or after the command.
  static void AddCommonOptions(CLI::App* app, Arguments& arguments) {
    app->add_flag("--json", arguments.json, "Print the result as JSON");
    AddRepeated(app, "--plugin", arguments.plugins, "LIB", "Load formats from a shared library");
    AddRepeated(app, "--define", arguments.definitions, "FILE",
                "Define the encoding that a text file describes. panel.txt gives the format panel");
    app->add_flag("--no-map", arguments.no_map, "Read files without mapping them");
  }

  void AddShardSize(CLI::App* sub) {
    sub->add_option("--shard-size", arguments_.shard_size,
                    "Cut OUT into files of this size, as in 2GB");
  }

  void AddInput(CLI::App* sub, const std::string& name) {
    sub->add_option(name, arguments_.input,
                    "A .tfmt, safetensors, GGUF, npy or npz file, a safetensors index, or a "
                    "model's folder.\n"
                    "It may be a URL, such as hf://ORG/MODEL.")
        ->required();
  }

  // One value per use of the flag, so that it never takes the paths after it. CLI11 does not get
  // the vector itself, because it would then read a glob such as "[ab]" as a list.
  static void AddRepeated(CLI::App* sub, const std::string& flag, std::vector<std::string>& values,
                          const std::string& form, const std::string& help) {
    const auto append = [&values](const std::string& value) { values.push_back(value); };
    sub->add_option_function<std::string>(flag, append, help)
        ->trigger_on_parse()
        ->type_name(form + " ...");
  }

  void AddLayout() {
    CLI::App* sub = Add("layout", "Explain where a format puts a shape's elements", ExplainLayout,
                        "tfmt layout nChw16c --shape 2,17,5,3 --at 0,3,1,1\n"
                        "  tfmt layout nChw4c --shape 1,5,2,2 --draw\n"
                        "  tfmt layout q4_k --draw\n"
                        "  tfmt layout 'image2d(axis=1,pitch_bytes=64)' --shape 5,12 --dtype u8");
    sub->add_option("FORMAT", arguments_.format, "A format; see 'tfmt formats'")->required();
    sub->add_option("--shape", arguments_.shape,
                    "The logical shape, or '' for a scalar. You can leave it out for an encoding.");
    sub->add_option("--dtype", arguments_.dtype, "The element type; the default is f32");
    sub->add_option("--strides", arguments_.strides,
                    "The stride of each axis, counted in elements");
    AddRepeated(sub, "--at", arguments_.at, "INDEX", "Give the offset of this index");
    sub->add_flag("--draw", arguments_.draw, "Draw which element lies where");
  }

  void AddConvert() {
    CLI::App* sub =
        Add("convert", "Change a file's type, formats or dtypes", ConvertFile,
            "tfmt convert model.safetensors model.tfmt --format OIhw16i16o --dtype bf16\n"
            "  tfmt convert model.safetensors model.tfmt --format 'fc.weight=BA16a64b'\n"
            "  tfmt convert gpt2.safetensors int8.tfmt --dtype 's8(axis=1)'\n"
            "  tfmt convert gpt2.safetensors int4.tfmt --dtype 's4(group_size=32,axis=0)' \\\n"
            "      --dtype 'w?e.weight=keep' --exclude '*.attn.bias' --rename 'h.*=layers.*'\n"
            "  tfmt convert model.tfmt model.safetensors\n"
            "  tfmt convert model-BF16.gguf model-Q4_0.gguf --format 'blk.*.weight=q4_0'\n"
            "  tfmt convert model-BF16.gguf model-Q4_K_M.gguf --mix Q4_K_M --imatrix imatrix.gguf\n"
            "  tfmt convert symmetric-gptq/ mlx-model/ --format 'mlx(bits=4,group_size=128)'\n"
            "  tfmt convert hf-model/ model.gguf --llama-cpp ~/llama.cpp --format q8_0\n"
            "In a GLOB, * matches any text, ? one character and [a-c] one of a set.\n"
            "The last GLOB that matches a tensor wins. 'tfmt diff' shows what a conversion lost.");
    AddInput(sub, "IN");
    sub->add_option("OUT", arguments_.output,
                    "The file to write; its extension gives its type. End it in / for a folder.")
        ->required();
    AddRepeated(sub, "--format", arguments_.format_rules, "[GLOB=]F",
                "Store the tensors that match in this format. An encoding such as q4_k "
                "quantizes\nthem, and GLOB=keep leaves them unchanged. Without a GLOB, a format "
                "applies to\nevery tensor of its rank. An encoding then applies to the encoded "
                "tensors, or\nto all floating-point matrices if the file has no encoded tensor.");
    AddRepeated(
        sub, "--dtype", arguments_.dtype_rules, "[GLOB=]T",
        "Cast the tensors that match to this dtype. GLOB=keep leaves them unchanged.\nWithout a "
        "GLOB, it applies to every floating-point tensor. To quantize, add\nbrackets with any of "
        "axis=A, group_size=S, scale_dtype=f16 and\nscale=symmetric|asymmetric|power_of_two. Empty "
        "brackets give one scale per tensor.");
    AddRepeated(sub, "--variant", arguments_.variant_rules, "[GLOB=]F",
                "Store a second copy of the tensors that match, in this format");
    sub->add_option("--mix", arguments_.mix,
                    "Give each tensor the type that it has in this preset of llama.cpp's, such as\n"
                    "Q4_K_M, or in this GGUF file. Rules with a GLOB override it.")
        ->type_name("NAME|FILE");
    sub->add_option("--size", arguments_.size,
                    "Choose the ggml types that lose least within this size, as in 4.5GB")
        ->type_name("SIZE");
    sub->add_option("--imatrix", arguments_.imatrix,
                    "Weigh each column's error by this importance matrix from llama-imatrix")
        ->type_name("FILE");
    AddSelection(sub);
    sub->add_flag("--requantize", arguments_.requantize,
                  "Allow values to change if the new encoding cannot hold them exactly");
    AddRepeated(sub, "--allow", arguments_.allow, "KIND",
                "Accept one kind of loss, which is otherwise an error: overwrite, values,\n"
                "attributes, metadata or unloadable. Each refusal names its kind.");
    sub->add_flag("--drop-attributes", arguments_.drop_attributes,
                  "The same as --allow attributes");
    AddRepeated(sub, "--set", arguments_.set, "KEY=VALUE",
                "Set a key of the metadata. An existing key keeps its type. KEY=@FILE reads the\n"
                "value from a file, and KEY:u32=VALUE gives a type.");
    AddRepeated(sub, "--unset", arguments_.unset, "KEY", "Remove a key of the metadata");
    sub->add_option("--llama-cpp", arguments_.llama_cpp,
                    "Your copy of llama.cpp, whose converter is followed from a model's folder to\n"
                    "a GGUF file, or back. The default is the variable TFMT_LLAMA_CPP.")
        ->type_name("DIR");
    sub->add_option("--config", arguments_.config,
                    "Where a folder that is made from a GGUF file gets its config and tokenizer")
        ->type_name("FOLDER");
    sub->add_flag("--dry-run", arguments_.dry_run,
                  "Write nothing, and show what becomes of each tensor, why, and the size of OUT");
    AddShardSize(sub);
  }

  void AddPack() {
    CLI::App* sub =
        Add("pack", "Store weights as the kernels of oneDNN, ggml or PyTorch read them", PackFile,
            "tfmt pack model.safetensors model.tfmt --for onednn\n"
            "  tfmt pack model.safetensors model.tfmt --for onednn:avx2 \\\n"
            "      --op 'conv1.weight=conv(size=224,stride=2,padding=3)' \\\n"
            "      --op '*.mlp.*.weight=matmul(rows=128)' --op 'embed*=none'\n"
            "  tfmt pack model-Q4_0.gguf model.tfmt --for ggml:avx2 --for ggml:i8mm\n"
            "  tfmt pack gptq-model/ model.tfmt --for torch");
    AddInput(sub, "IN");
    sub->add_option("OUT", arguments_.output, "The .tfmt file to write")->required();
    AddRepeated(sub, "--for", arguments_.targets, "LIBRARY[:ISA]",
                "What to pack for: onednn, ggml or torch. Repeat it to store a variant for each.\n"
                "ISA is an instruction set, by default this CPU's. Any CPU can pack for ggml's\n"
                "avx2, avx512, dotprod or i8mm, and for torch's avx512, avx2 or default.");
    sub->get_option("--for")->required();
    sub->add_option("--scale-dtype", arguments_.scale_dtype,
                    "For torch, the dtype of the scales, which must be that of the activations:\n"
                    "f32 (the default), bf16 or f16");
    sub->add_flag("--add", arguments_.add, "Keep the variants that IN has");
    AddShardSize(sub);
    AddRepeated(sub, "--op", arguments_.op_rules, "GLOB=OP",
                "The oneDNN operation that uses the tensors that match: "
                "conv(size=,batch=,stride=,\npadding=,dilation=,groups=), inner_product(batch=), "
                "matmul(rows=) or none.\nAdd source=DTYPE if its input has another dtype. Without "
                "brackets, the weights\nare packed for any input size.");
  }

  void AddSelection(CLI::App* sub) {
    AddRepeated(sub, "--only", arguments_.only, "GLOB",
                "Take only the tensors that match; it may be repeated");
    AddRepeated(sub, "--exclude", arguments_.exclude, "GLOB", "Leave out the tensors that match");
    AddRepeated(
        sub, "--rename", arguments_.rename_rules, "OLD*=NEW*",
        "Rename the tensors that match. Each * in NEW stands for what the * in OLD matched.");
  }

  void AddOptimize() {
    CLI::App* sub =
        Add("optimize", "Choose formats for an ONNX model, and pack its weights", Optimize,
            "tfmt optimize resnet50.onnx resnet50.tfmt --dot resnet50.dot\n"
            "  tfmt optimize model.onnx gpu.tfmt --for 'image2d(pitch_pixels=64)' --dim batch=8");
    sub->add_option("MODEL", arguments_.input, "An ONNX file of opset 7 to 29")->required();
    sub->add_option("OUT", arguments_.output, "The .tfmt file to write")->required();
    sub->add_option("--for", arguments_.target,
                    "onednn[:ISA] (the default), or image2d[(pitch_pixels=,width=,height=)]")
        ->type_name("TARGET");
    sub->add_option("--activations", arguments_.activations,
                    "For oneDNN: fastest (the default), blocked or channels_last");
    AddRepeated(sub, "--dim", arguments_.dims, "NAME=EXTENT",
                "Plan for this extent of a symbolic dimension");
    sub->add_flag("--fixed", arguments_.fixed,
                  "Run only at the planned extents, and leave no arithmetic on shapes");
    sub->add_option("--dot", arguments_.dot, "Draw the result for Graphviz, coloured by format")
        ->type_name("FILE");
    sub->add_flag("--print", arguments_.print, "Print the result in its text form");
  }

  void AddRun() {
    CLI::App* sub = Add("run", "Run an optimized model on the CPU", cli::Run,
                        "tfmt run resnet50.tfmt --input image.npy --output scores.npz");
    sub->add_option("FILE", arguments_.input, "A file from 'tfmt optimize'")->required();
    AddRepeated(sub, "--input", arguments_.run_inputs, "[NAME=]FILE",
                "A file with one input, or with several that have the model's input names");
    sub->add_option("--output", arguments_.output,
                    "The file for the outputs; its extension gives its type")
        ->required()
        ->type_name("FILE");
    sub->add_flag("--print", arguments_.print, "Print each step and its kernel");
  }

  std::string Complaint(const CLI::ParseError& error, const std::string& first) const {
    const std::vector<CLI::App*> chosen = app_.get_subcommands();
    if (!chosen.empty()) {
      // A mistyped flag is the likely cause of whatever else is wrong.
      std::vector<std::string> flags;
      for (const CLI::Option* option : chosen[0]->get_options())
        flags.push_back(option->get_name());
      std::string complaint = error.what();
      for (const std::string& rest : chosen[0]->remaining()) {
        if (!rest.starts_with("--") || rest == "--") continue;
        const std::string flag = rest.substr(0, rest.find('='));
        complaint = "unknown flag " + Quoted(flag);
        const std::string suggestion = Suggestion(flag, flags);
        if (!suggestion.empty()) return complaint + suggestion;
        break;
      }
      return Cat(complaint, "; see 'tfmt ", chosen[0]->get_name(), " --help'");
    }
    const std::string suggestion = Suggestion(first, names_);
    return Cat(first.starts_with('-') ? error.what() : "unknown command " + Quoted(first),
               suggestion.empty() ? "; see 'tfmt --help'" : suggestion);
  }

  CLI::App app_{
      "Explains tensor layouts, converts, packs and checks files of tensors, and optimizes and "
      "runs models.",
      "tfmt"};
  Arguments arguments_;
  Arguments after_command_;
  std::vector<std::string> names_;
  Command command_ = nullptr;
};

}  // namespace

int Main(int argc, const char* const* argv, const Python* python) try {
  // Past a file size limit, a write should fail like one to a full disk, and not kill the program.
  std::signal(SIGXFSZ, SIG_IGN);
  // A reader that stops early, such as `head`, must not keep a command from finishing its files.
  std::signal(SIGPIPE, SIG_IGN);
  return Grammar(python).Run(argc, argv);
} catch (const Failure& failure) {
  PrintNote(failure.what());
  return failure.exit_status;
} catch (const std::exception& error) {
  const bool memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  std::fprintf(stderr, "tfmt: %s\n", memory ? "out of memory" : error.what());
  return 1;
}

}  // namespace tfmt::cli
