/* What colld.pytorch calls. */
#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.h"
#include "completer.h"
#include "site.h"

namespace colld
{

static pybind11::object join(std::shared_ptr<Connection> connection, const Identity &identity,
                             const std::function<bool()> &still_wanted)
{
    std::shared_ptr<Group> group;
    {
        WithoutGil released;
        group = Group::join(std::move(connection), identity, still_wanted);
    }
    if (!group)
        return pybind11::none();
    return pybind11::cast(c10::make_intrusive<Backend>(std::move(group), identity));
}

static c10::intrusive_ptr<Backend> await_reconfigure(const Identity &identity)
{
    return c10::make_intrusive<Backend>(Group::open(nullptr), identity);
}

/* Before 2.14, split_group makes a deep copy of a backend's options, which their base refuses. */
struct CopyableOptions : c10d::Backend::Options {
    explicit CopyableOptions(const Options &options) : Options(options.backend, options.timeout)
    {
    }
};

static c10::intrusive_ptr<CopyableOptions> options_of(Backend &backend)
{
    return c10::make_intrusive<CopyableOptions>(*backend.getBackendOptions());
}

static at::Tensor allocate(Backend &backend, int64_t count, at::ScalarType dtype,
                           c10::Device device)
{
    return backend.allocate(count, at::dtype(dtype).device(device));
}

static bool close_all()
{
    WithoutGil released;
    bool was_busy = Group::close_all();
    Completer::get().stop();
    return was_busy;
}

} // namespace colld

PYBIND11_MODULE(colld_backend, module)
{
    using namespace colld;
    using namespace pybind11::literals;
    pybind11::class_<Connection, std::shared_ptr<Connection>>(module, "Connection")
        .def_property_readonly(
            "address", [](const Connection &self) { return colld_daemon_address(self.client()); });
    pybind11::class_<Identity>(module, "Identity")
        .def(pybind11::init<std::string, std::string, int, int, milliseconds, int, bool>(),
             "name"_a, "coordinator"_a, "rank"_a, "size"_a, "timeout"_a, "weight"_a,
             "reproducible"_a)
        .def_readwrite("description", &Identity::description)
        .def_readwrite("global_rank", &Identity::global_rank);
    pybind11::class_<CopyableOptions, c10::intrusive_ptr<CopyableOptions>, c10d::Backend::Options>(
        module, "BackendOptions")
        .def("__deepcopy__", [](const CopyableOptions &self, const pybind11::dict &) {
            return c10::make_intrusive<CopyableOptions>(self);
        });
    pybind11::class_<Backend, c10::intrusive_ptr<Backend>, c10d::Backend>(module, "Backend")
        .def_readonly("reproducible", &Backend::reproducible)
        .def_readonly("weight", &Backend::weight)
        .def_property_readonly("options", &options_of)
        .def("find_lost_ranks", &Backend::find_lost_ranks, "min_size"_a)
        /* new_group calls this on the ranks that it leaves out, which have nothing to do. */
        .def("perform_nocolor_split", [](Backend &, const pybind11::object &) {})
        .def("_set_default_timeout", &Backend::setTimeout, "timeout"_a)
        .def("allocate_tensor", &allocate, "size"_a, pybind11::kw_only(), "dtype"_a, "device"_a,
             pybind11::call_guard<pybind11::gil_scoped_release>());
    module.def("connect", &Connection::shared);
    module.def("join", &join);
    module.def("await_reconfigure", &await_reconfigure);
    module.def("skip_sites_in", &skip_sites_in);
    module.def("culprits_of", &culprits_of);
    module.def("close_all", &close_all);
}
