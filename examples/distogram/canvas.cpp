#include "canvas.hpp"

#include <pango/pangocairo.h>

#include <numbers>
#include <pairgrad/framework/io/files.hpp>

namespace {

constexpr double pixels_per_unit = 1.5;

auto new_surface(double width, double height) {
  cairo_surface_t* surface =
      cairo_image_surface_create(CAIRO_FORMAT_RGB24, static_cast<int>(width), static_cast<int>(height));
  return std::unique_ptr<cairo_surface_t, void (*)(cairo_surface_t*)>(surface, cairo_surface_destroy);
}

}  // namespace

Canvas::Canvas(double width, double height)
    : surface_(new_surface(width * pixels_per_unit, height * pixels_per_unit)),
      pen_(cairo_create(surface_.get()), cairo_destroy) {
  cairo_set_source_rgb(pen_.get(), 1, 1, 1);
  cairo_paint(pen_.get());
  cairo_scale(pen_.get(), pixels_per_unit, pixels_per_unit);
  cairo_set_line_cap(pen_.get(), CAIRO_LINE_CAP_ROUND);
  cairo_set_line_join(pen_.get(), CAIRO_LINE_JOIN_ROUND);
}

void Canvas::line(const std::vector<Spot>& spots, Colour colour, double width) {
  cairo_new_path(pen_.get());
  for (const auto [x, y] : spots) cairo_line_to(pen_.get(), x, y);
  cairo_set_source_rgb(pen_.get(), colour[0], colour[1], colour[2]);
  cairo_set_line_width(pen_.get(), width);
  cairo_stroke(pen_.get());
}

void Canvas::outline(const Box& box) {
  const Spot start{box.left, box.top};
  line({start, {box.right(), box.top}, {box.right(), box.bottom()}, {box.left, box.bottom()}, start}, ink);
}

void Canvas::image(const Box& box, const std::vector<Colour>& colours, int columns) {
  const int rows = static_cast<int>(colours.size()) / columns;
  const auto source = new_surface(columns, rows);
  // Cairo never pads rows of four-byte pixels.
  auto* pixel = reinterpret_cast<std::uint32_t*>(cairo_image_surface_get_data(source.get()));
  for (const Colour& colour : colours) {
    for (const double part : colour) *pixel = *pixel << 8 | static_cast<std::uint32_t>(255 * part);
    ++pixel;
  }
  cairo_surface_mark_dirty(source.get());
  cairo_save(pen_.get());
  cairo_translate(pen_.get(), box.left, box.top);
  cairo_scale(pen_.get(), box.width / columns, box.height / rows);
  cairo_set_source_surface(pen_.get(), source.get(), 0, 0);
  cairo_pattern_set_filter(cairo_get_source(pen_.get()), CAIRO_FILTER_NEAREST);
  cairo_paint(pen_.get());
  cairo_restore(pen_.get());
}

void Canvas::text(Spot spot, const std::string& words, const TextStyle& style) {
  cairo_save(pen_.get());
  cairo_translate(pen_.get(), spot[0], spot[1]);
  cairo_rotate(pen_.get(), style.upright ? 0 : -std::numbers::pi / 2);
  PangoLayout* layout = pango_cairo_create_layout(pen_.get());
  PangoFontDescription* font = pango_font_description_from_string(fmt::format("Sans {}px", style.size).c_str());
  gchar* valid = g_utf8_make_valid(words.c_str(), -1);  // A file's name may be in any encoding.
  pango_layout_set_font_description(layout, font);
  pango_layout_set_single_paragraph_mode(layout, TRUE);
  pango_layout_set_auto_dir(layout, FALSE);
  pango_layout_set_width(layout, pango_units_from_double(style.widest));
  pango_layout_set_ellipsize(layout, PANGO_ELLIPSIZE_MIDDLE);
  pango_layout_set_text(layout, valid, -1);
  int width = 0;
  int height = 0;
  pango_layout_get_pixel_size(layout, &width, &height);
  cairo_move_to(pen_.get(), -style.align * width, -0.5 * height);
  cairo_set_source_rgb(pen_.get(), ink[0], ink[1], ink[2]);
  pango_cairo_show_layout(pen_.get(), layout);
  g_free(valid);
  pango_font_description_free(font);
  g_object_unref(layout);
  cairo_restore(pen_.get());
}

void Canvas::save_png(const std::filesystem::path& path) const {
  std::string bytes;
  const auto append = [](void* to, const unsigned char* data, unsigned count) {
    static_cast<std::string*>(to)->append(data, data + count);
    return CAIRO_STATUS_SUCCESS;
  };
  for (const cairo_status_t status :
       {cairo_status(pen_.get()), cairo_surface_write_to_png_stream(surface_.get(), append, &bytes)}) {
    pairgrad::require(status == CAIRO_STATUS_SUCCESS, "cannot draw {}: {}", path.string(),
                      cairo_status_to_string(status));
  }
  pairgrad::replace_file(path, bytes);
}
