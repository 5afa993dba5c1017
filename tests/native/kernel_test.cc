// Every kernel set that this processor runs (or those that ADDERCTL_KERNEL names) against the scalar reference,
// with every algorithm that accepts a layer.
//
//   kernel_test [CASES [FIRST_SEED]]
#include <signal.h>
#include <stdio.h>

#include <thread>

#include "adderctl.h"
#include "guarded.h"
#include "reference.h"
#include "training_check.h"

using namespace adderctl;

namespace {

std::string current;  // what is being run, for a failure or a crash to name

void report_crash(int number) {
  fprintf(stderr, "CRASHED with signal %d: %s\n", number, current.c_str());
  signal(number, SIG_DFL);
}

std::vector<const KernelSet*> kernel_sets() {
  std::vector<const KernelSet*> sets;
  const char* const wanted = getenv("ADDERCTL_KERNEL");
  std::string names = wanted && *wanted ? wanted : adderctl_kernels();
  for (char* name = strtok(names.data(), " "); name; name = strtok(nullptr, " ")) {
    setenv("ADDERCTL_KERNEL", name, 1);
    if (!select_kernels()) return {};
    sets.push_back(select_kernels());
  }
  return sets;
}

bool run_on_new_threads(const Threads&, size_t count, void (*work)(void*, size_t), void* context) {
  std::vector<std::thread> threads;
  for (size_t i = 0; i < count; ++i) threads.emplace_back(work, context, i);
  for (std::thread& thread : threads) thread.join();
  return true;
}

// As floats, or as a little-endian stream of codes.
Bytes encode(const Values& values, int bits) {
  Bytes bytes(ceil_div(values.size() * bits, 8));
  for (size_t i = 0; i < values.size(); ++i) {
    if (const float value = float(values[i]); bits == 32) {
      memcpy(&bytes[4 * i], &value, 4);
    } else {
      const unsigned shifted = uint8_t(int(value)) << i * bits % 8;
      bytes[i * bits / 8] |= shifted;
      if (shifted >> 8) bytes[i * bits / 8 + 1] |= shifted >> 8;
    }
  }
  return bytes;
}

struct Range {
  float least, most;

  bool holds(float value) const { return isnan(least) ? isnan(value) : least <= value && value <= most; }
};

// The first output, then the branch.
std::vector<Range> expected_ranges(const Case& test, const Sums& sums, const std::vector<float>& coefficients) {
  std::vector<Range> ranges;
  for (int branch = 0; branch <= test.spec.branch; ++branch) {
    for (size_t i = 0; i < sums.values.size(); ++i) {
      const float a = reference_output(test, coefficients, branch, i, float(sums.values[i] - sums.bounds[i]));
      const float b = reference_output(test, coefficients, branch, i, float(sums.values[i] + sums.bounds[i]));
      ranges.push_back(a < b ? Range{a, b} : Range{b, a});
    }
  }
  return ranges;
}

bool fail(const char* cause) {
  fprintf(stderr, "FAILED %s\n  %s\n", current.c_str(), cause);
  return false;
}

bool matches(const Bytes& output, bool bytes, const std::vector<Range>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    float value = output[i];
    if (!bytes) memcpy(&value, &output[4 * i], 4);
    if (expected[i].holds(value)) continue;
    char cause[128];
    snprintf(cause, sizeof cause, "output %zu is %.9g, not %.9g to %.9g", i, value, expected[i].least,
             expected[i].most);
    return fail(cause);
  }
  return true;
}

// All that a layer reads, against the guard page at one end.
class Inputs {
 public:
  Inputs(const Case& test, const std::vector<float>& coefficients, Touch touch)
      : test_(test),
        touch_(touch),
        bits_(test.spec.byte_input ? 8 : 32),
        x_(encode(test.x, bits_), touch),
        a_(encode(test.residuals[0], bits_), touch),
        b_(encode(test.residuals[1], bits_), touch),
        weights_(encode(test.weights, test.spec.byte_input ? test.spec.weight_bits : 32), touch),
        padding_(encode(test.padding, bits_), touch),
        coefficients_(coefficients, touch),
        activation_(test.activation, touch) {}

  LayerConstants constants() const {
    return {weights_.data(), padding_.data(), coefficients_.data<float>(), activation_.data<float>()};
  }

  // Both outputs, joined. They start out different for each end, so that one which is never written shows.
  Bytes run(const Layer& layer, int64_t threads) const {
    const size_t size = test_.outputs() * (test_.spec.byte_output ? 1 : 4);
    const uint8_t fill = touch_ == Touch::kEnd ? 0x55 : 0xaa;
    const Guarded output(size, touch_, fill), branch(test_.spec.branch ? size : 0, touch_, fill);
    Tensors tensors = test_.sizes;
    tensors.input = x_.data();
    tensors.residuals[0] = a_.data();
    tensors.residuals[1] = b_.data();
    tensors.output = output.data();
    tensors.branch = branch.data();
    if (Error error = layer.run(tensors, {run_on_new_threads, nullptr, threads})) exit(!fail(error));
    Bytes both = output.copy();
    for (uint8_t byte : branch.copy()) both.push_back(byte);
    return both;
  }

 private:
  const Case& test_;
  const Touch touch_;
  const int bits_;
  const Guarded x_, a_, b_, weights_, padding_, coefficients_, activation_;
};

bool check_layer(uint64_t seed, const std::vector<const KernelSet*>& sets) {
  const Case test = make_case(seed);
  const Sums sums = reference_sums(test);
  Random random(~seed);
  const std::vector<float> coefficients = make_coefficients(test, sums.values, random);
  const std::vector<Range> expected = expected_ranges(test, sums, coefficients);
  const Inputs at_start(test, coefficients, Touch::kStart), at_end(test, coefficients, Touch::kEnd);
  const bool large = test.outputs() * test.depth() > 150'000;
  const auto check = [&](const KernelSet& set, const Algorithm* algorithm) {
    current = "seed " + std::to_string(seed) + " on " + set.name + ", " +
              (algorithm ? algorithm->name : "timed at load") + ": " + test.describe();
    if (Error error = test.spec.check()) return fail(error);
    if (Error error = test.sizes.check(test.spec)) return fail(error);
    Layer first, second;
    if (Error error = first.prepare(test.spec, at_end.constants(), set, algorithm)) return fail(error);
    if (Error error = second.prepare(test.spec, at_start.constants(), set, algorithm)) return fail(error);
    const Bytes output = at_end.run(first, 1);
    if (!matches(output, test.spec.byte_output, expected)) return false;

    // Two callers share a large layer, each with a pool of its own.
    Bytes beside = output;
    std::thread caller = large ? std::thread([&] { beside = at_end.run(second, 2); }) : std::thread();
    const Bytes again = at_start.run(second, random.pick({3, 4, 32}));
    if (large) caller.join();
    return (again == output && beside == output) || fail("the output changes with threads or addresses");
  };
  for (const KernelSet* set : sets) {
    for (const Algorithm* const* algorithm = kAlgorithms; *algorithm; ++algorithm) {
      if ((*algorithm)->accepts(test.spec, at_end.constants(), *set) && !check(*set, *algorithm)) return false;
    }
  }
  KernelSet timed = *sets[0];
  timed.only_modelled = true;
  return !test.spec.has_levels || check(timed, nullptr);
}

bool check_planes(uint64_t seed, const std::vector<const KernelSet*>& sets) {
  Random random(seed);
  const size_t channels = random.between(1, 9), pixels = random.between(1, 70), stride = pixels + random.between(0, 2);
  std::vector<float> planes((channels - 1) * stride + pixels), table(2 * channels);
  for (float& x : planes) x = random.one_in(200) ? random.pick({NAN, INFINITY, -INFINITY}) : random.between(-99, 600);
  for (float& value : table) value = random.pick({0.5f, 1.f, random.real(2), 1e12f});
  std::vector<Range> expected;
  bool finite = true;
  for (size_t i = 0; i < pixels * channels; ++i) {
    const size_t channel = i % channels;
    const float x = planes[channel * stride + i / channels];
    finite &= isfinite(x);
    const float code = reference_code(fmaf(x, table[channel], table[channels + channel]));
    expected.push_back({code, code});
  }
  for (Touch touch : {Touch::kStart, Touch::kEnd}) {
    const Guarded input(planes, touch), coefficients(table, touch);
    for (const KernelSet* set : sets) {
      current = "seed " + std::to_string(seed) + " on " + set->name + ": quantize_planes";
      const Guarded output(expected.size(), touch, 0x55);
      const float* scale = coefficients.data<float>();
      if (set->quantize_planes(
              {input.data<float>(), stride, channels, pixels, scale, scale + channels, output.data()}) != finite)
        return fail("NaN or infinity is misreported");
      if (finite && !matches(output.copy(), true, expected)) return false;
    }
  }
  return true;
}

bool check_gate(uint64_t seed, const std::vector<const KernelSet*>& sets) {
  Random random(seed);
  const size_t channels = random.between(1, 140), pixels = random.between(1, 9);
  Bytes x(pixels * channels), codes(channels);
  std::vector<float> gates(256), table(3 * channels + kSlackBytes / sizeof(float));
  for (Bytes* bytes : {&x, &codes}) {
    for (uint8_t& byte : *bytes) byte = uint8_t(random.between(0, 255));
  }
  for (float& gate : gates) gate = random.pick({0.f, 0.5f, 1.f, random.real(1)});
  for (size_t i = 0; i < table.size(); ++i) table[i] = random.pick({1.f, random.real(i < channels ? 2 : 100), 1e12f});
  std::vector<Range> expected;
  for (size_t i = 0; i < x.size(); ++i) {
    const float *column = &table[i % channels], gate = gates[codes[i % channels]];
    const float code = reference_code(fmaf(x[i], gate * column[0], fmaf(gate, column[channels], column[2 * channels])));
    expected.push_back({code, code});
  }
  for (Touch touch : {Touch::kStart, Touch::kEnd}) {
    const Guarded input(x, touch), gate_codes(codes, touch);
    for (const KernelSet* set : sets) {
      current = "seed " + std::to_string(seed) + " on " + set->name + ": gate";
      const Guarded output(x.size(), touch, 0x55);
      set->gate({input.data(), gate_codes.data(), gates.data(), &table[0], &table[channels], &table[2 * channels],
                 pixels, channels, output.data()});
      if (!matches(output.copy(), true, expected)) return false;
    }
  }
  return true;
}

}  // namespace

int main(int count, char** arguments) {
  const uint64_t cases = count > 1 ? atoll(arguments[1]) : 1040, first = count > 2 ? atoll(arguments[2]) : 0;
  const std::vector<const KernelSet*> sets = kernel_sets();
  if (sets.empty()) return !fail(kUnknownKernel);
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) signal(number, report_crash);
  int failures = 0;
  for (uint64_t seed = first; seed < first + cases && failures < 20; ++seed) {
    failures += !check_layer(seed, sets) || !check_planes(seed, sets) || !check_gate(seed, sets) ||
                !check_training_kernels(seed, sets, current);
  }
  printf("%d failures in %d cases on", failures, int(cases));
  for (const KernelSet* set : sets) printf(" %s", set->name);
  puts(failures ? "\nRepeat one with: kernel_test 1 SEED" : "");
  return failures != 0;
}
