// Elementwise functions and operators.

#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

using Unary = Expr (*)(const Expr&);
using Binary = Expr (*)(const Expr&, const Expr&);

struct BinaryOperation {
  const char* name;
  Binary build;
  const char* method = nullptr;  // "add" for __add__.
  bool arithmetic = false;       // It has __radd__ and __iadd__ too.
};

constexpr BinaryOperation kBinaryOperations[] = {{"add", operator+, "add", true},
                                                 {"subtract", operator-, "sub", true},
                                                 {"multiply", operator*, "mul", true},
                                                 {"divide", operator/, "truediv", true},
                                                 {"power", Power, "pow", true},
                                                 {"minimum", Minimum},
                                                 {"maximum", Maximum},
                                                 {"equal", Equal, "eq"},
                                                 {"not_equal", NotEqual, "ne"},
                                                 {"less", Less, "lt"},
                                                 {"less_equal", LessEqual, "le"},
                                                 {"greater", Greater, "gt"},
                                                 {"greater_equal", GreaterEqual, "ge"}};

constexpr std::pair<const char*, Unary> kUnaryOperations[] = {{"negative", operator- },
                                                               {"abs", Abs},
                                                               {"relu", Relu},
                                                               {"sqrt", Sqrt},
                                                               {"exp", Exp},
                                                               {"log", Log},
                                                               {"sigmoid", Sigmoid},
                                                               {"tanh", Tanh},
                                                               {"gelu", Gelu}};

// Operators that only NumPy has, by method and ufunc.
constexpr std::pair<const char*, const char*> kNumPyOperators[] = {
    {"floordiv", "floor_divide"}, {"mod", "remainder"},     {"matmul", "matmul"},
    {"and", "bitwise_and"},       {"or", "bitwise_or"},     {"xor", "bitwise_xor"},
    {"lshift", "left_shift"},     {"rshift", "right_shift"}};

// NumPy's "same_kind" rule lets a result go only to its own kind or a later one.
int KindOf(DType dtype) {
  return dtype == DType::kBool ? 0 : IsFloat(dtype) ? 3 : IsSigned(dtype) ? 2 : 1;
}

// Evaluates `result`, unless one of the operands that it was built from is lazy.
nb::object Finish(const Expr& result, std::initializer_list<nb::handle> operands, nb::handle out) {
  const DType dtype = Unwrap(result.dtype(), About::kNumber);
  if (out.is_none()) {
    for (const nb::handle operand : operands) {
      if (nb::isinstance<Expr>(operand)) return nb::cast(result);
    }
    return nb::cast(Unlocked([&] { return Evaluate(result); }));
  }
  const Tensor destination = ToTensor(out, Copying::kNever);
  if (KindOf(dtype) > KindOf(destination.dtype()) && destination.quantization() == nullptr) {
    Raise(PyExc_TypeError, Cat("the result is ", dtype, " and the output ", destination.dtype(),
                               "; to cast it, use tfmt.copyto"));
  }
  Unlocked([&] { return Evaluate(result, destination); });
  return nb::borrow(out);
}

nb::object Operate(Binary build, nb::handle a, nb::handle b, nb::handle out = nb::none()) {
  // A masked array takes over, so that its mask is not lost.
  if (IsMasked(a) || IsMasked(b)) return nb::borrow(Py_NotImplemented);
  std::optional<Expr> result;
  try {
    result = build(ToExpr(a), ToExpr(b));
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return nb::borrow(Py_NotImplemented);
  }
  return Finish(*result, {a, b}, out);
}

// Returns the left operand of an in-place operator. An encoded one is refused, since quantizing the
// result would change values that the operator leaves alone, and lose small changes.
nb::handle InPlace(nb::handle tensor) {
  const Format format = nb::cast<const Tensor&>(tensor).format();
  if (!format.is_encoded()) return tensor;
  Raise(PyExc_ValueError, Cat("an in-place operator on a tensor in ", format.name(),
                              " would quantize its values again. To do that, assign the result, "
                              "as in q[...] = q + x; to keep it exact, write q = q + x"));
}

template <typename T>
void BindOperators(Class<T>& type) {
  for (const BinaryOperation& operation : kBinaryOperations) {
    if (operation.method == nullptr) continue;
    const Binary build = operation.build;
    type.def(
        Cat("__", operation.method, "__").c_str(),
        [build](nb::handle a, nb::handle b) { return Operate(build, a, b); }, Any("other"));
    if (!operation.arithmetic) continue;
    type.def(
        Cat("__r", operation.method, "__").c_str(),
        [build](nb::handle b, nb::handle a) { return Operate(build, a, b); }, Any("other"));
  }
  type.def("__neg__", [](nb::handle x) { return Finish(-ToExpr(x), {x}, nb::none()); });
  type.def("__abs__", [](nb::handle x) { return Finish(Abs(ToExpr(x)), {x}, nb::none()); });
  type.attr("__hash__") = nb::none();
}

void BindTensorOperators(TensorClass& tensor) {
  BindOperators(tensor);
  for (const BinaryOperation& operation : kBinaryOperations) {
    if (!operation.arithmetic) continue;
    tensor.def(
        Cat("__i", operation.method, "__").c_str(),
        [build = operation.build](nb::handle a, nb::handle b) {
          return Operate(build, a, b, InPlace(a));
        },
        Any("other"));
  }
  for (const auto& [method, name] : kNumPyOperators) {
    const auto apply = [name = name](nb::handle a, nb::handle b, nb::handle out) {
      return NumPyHelper("operate")(name, out, a, b);
    };
    tensor.def(Cat("__", method, "__").c_str(),
               [apply](nb::handle a, nb::handle b) { return apply(a, b, nb::none()); });
    tensor.def(Cat("__r", method, "__").c_str(),
               [apply](nb::handle b, nb::handle a) { return apply(a, b, nb::none()); });
    tensor.def(Cat("__i", method, "__").c_str(),
               [apply](nb::handle a, nb::handle b) { return apply(a, b, InPlace(a)); });
  }
  tensor.def("__invert__",
             [](nb::handle x) { return NumPyHelper("operate")("invert", nb::none(), x); });
  tensor.def("__pos__", [](nb::handle x) { return x.attr("copy")(); });
}

nb::object Clipped(nb::handle x, nb::handle low, nb::handle high, nb::handle out) {
  Expr result = ToExpr(x);
  if (!low.is_none()) result = Maximum(result, ToExpr(low));
  if (!high.is_none()) result = Minimum(result, ToExpr(high));
  return Finish(result, {x, low, high}, out);
}

}  // namespace

Expr ToExpr(nb::handle operand) {
  PyObject* object = operand.ptr();
  if (nb::isinstance<Tensor>(operand)) return *Held<Tensor>(operand);
  if (PyFloat_CheckExact(object)) return PyFloat_AsDouble(object);
  if (PyBool_Check(object)) return object == Py_True;
  if (nb::isinstance<Expr>(operand)) return *Held<Expr>(operand);
  if (!PyLong_Check(object)) return ToTensor(operand);
  int overflow = 0;
  const int64_t small = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow == 0) return small;
  const uint64_t large = PyLong_AsUnsignedLongLong(object);
  if (PyErr_Occurred() == nullptr) return large;
  PyErr_Clear();
  Raise(PyExc_OverflowError, "a Python integer must fit 64 bits here; write it as a float");
}

void BindMath(Module& module, TensorClass& tensor) {
  BindTensorOperators(tensor);
  Class<Expr> expr(module, "Expr");
  BindOperators(expr);
  expr.def(
          "__init__", [](Expr* self, nb::handle x) { new (self) Expr(ToExpr(x)); }, "x"_a)
      .def_prop_ro("dtype", [](const Expr& self) { return DTypeObject{Unwrap(self.dtype())}; })
      .def_prop_ro("tensors", [](const Expr& self) { return nb::tuple(nb::cast(self.tensors())); })
      .def(
          "astype", [](const Expr& self, nb::handle dtype) { return Cast(self, ToDType(dtype)); },
          "dtype"_a)
      .def("__bool__",
           [](const Expr& /*self*/) -> bool {
             Raise(PyExc_TypeError, "an Expr has no value until it is evaluated");
           })
      .def(
          "evaluate", [](const Expr& self, nb::handle out) { return Finish(self, {}, out); },
          Optional("out"));
  expr.attr("__array_ufunc__") = nb::none();  // So that `array + expr` comes here.

  for (const BinaryOperation& operation : kBinaryOperations) {
    module.def(
        operation.name,
        [build = operation.build](nb::handle a, nb::handle b, nb::handle out) {
          return Finish(build(ToExpr(a), ToExpr(b)), {a, b}, out);
        },
        "a"_a, "b"_a, Optional("out"));
  }
  for (const auto& [name, build] : kUnaryOperations) {
    module.def(
        name,
        [build = build](nb::handle x, nb::handle out) {
          return Finish(build(ToExpr(x)), {x}, out);
        },
        "x"_a, Optional("out"));
  }
  module.def("clip", Clipped, "x"_a, Optional("min"), Optional("max"), Optional("out"));
  tensor.def("clip", Clipped, Optional("min"), Optional("max"), Optional("out"));
  module.def(
      "where",
      [](nb::handle condition, nb::handle a, nb::handle b, nb::handle out) {
        return Finish(Where(ToExpr(condition), ToExpr(a), ToExpr(b)), {condition, a, b}, out);
      },
      "condition"_a, "a"_a, "b"_a, Optional("out"));
  module.def(
      "axpby",
      [](nb::handle alpha, nb::handle x, nb::handle beta, nb::handle y, nb::handle out) {
        return Finish(Axpby(ToExpr(alpha), ToExpr(x), ToExpr(beta), ToExpr(y)), {alpha, x, beta, y},
                      out);
      },
      "alpha"_a, "x"_a, "beta"_a, "y"_a, Optional("out"));
}

}  // namespace tfmt::python
