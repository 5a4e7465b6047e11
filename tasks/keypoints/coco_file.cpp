#include "tasks/keypoints/coco_file.h"

#include <charconv>
#include <map>
#include <set>

#include "base/check.h"
#include "base/json.h"
#include "data/classes.h"
#include "data/text.h"
#include "data/warn.h"

namespace kiln::keypoints {
namespace {

using Json = OrderedJson;

constexpr double kMaxCoordinate = 1e9;

// Null counts as left out.
const Json* member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const Json& required(const Json& object, const char* key) {
  const Json* value = member(object, key);
  require(value != nullptr, "\"{}\" is missing", key);
  return *value;
}

std::string shown(const Json& value) {
  return value.is_structured() ? fmt::format("an {}", value.type_name()) : data::excerpt(text_of(value));
}

// Converters from XML and CSV leave numbers in quotes.
double number(const Json& value, const char* key, double limit = kMaxCoordinate) {
  double result = value.is_number() ? value.get<double>() : NAN;
  if (const auto* quoted = value.get_ptr<const std::string*>()) {
    const char* end = quoted->data() + quoted->size();
    if (std::from_chars(quoted->data(), end, result).ptr != end) result = NAN;
  }
  if (std::isnan(result)) fail("\"{}\" holds {} where a number belongs", key, shown(value));
  if (std::abs(result) > limit) fail("\"{}\" holds {}, which is out of range", key, shown(value));
  return result;
}

std::string text(const Json& value, const char* key) {
  if (!value.is_string()) fail("\"{}\" holds {} where text belongs", key, shown(value));
  return value.get<std::string>();
}

const Json& list(const Json& value, const char* key) {
  if (!value.is_array()) fail("\"{}\" is {}, and not a list", key, shown(value));
  return value;
}

// Of a list that may be left out.
const Json& items(const Json& object, const char* key) {
  static const Json none = Json::array();
  const Json* value = member(object, key);
  return value != nullptr ? list(*value, key) : none;
}

Id id_of(const Json& object, const char* key) {
  const Json& value = required(object, key);
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_integer()) return value.get<int64_t>();
  const double whole = number(value, key, 0x1p53);  // pandas writes 7.0.
  require(whole == std::floor(whole), "\"{}\" is {}, and not a whole number or text", key, whole);
  return static_cast<int64_t>(whole);
}

AnnotatedImage read_image(const Json& json) {
  AnnotatedImage image{id_of(json, "id"), text(required(json, "file_name"), "file_name")};
  std::ranges::replace(image.file, '\\', '/');
  const auto side = [&](const char* key) {
    return member(json, key) != nullptr ? static_cast<int>(number(json[key], key)) : 0;
  };
  if (const data::Size size{side("width"), side("height")}; size.area() != 0) image.size = size;
  return image;
}

struct CategoryEntry {
  std::string name;
  Category category;
};

CategoryEntry read_category(const Json& json) {
  Category category{id_of(json, "id")};
  for (const Json& name : items(json, "keypoints"))
    category.types.push_back(name.is_number() ? text_of(name) : text(name, "keypoints"));
  for (const Json& sigma : items(json, "sigmas")) category.sigmas.push_back(number(sigma, "sigmas"));
  require(category.sigmas.empty() ||
              (category.sigmas.size() == category.types.size() && std::ranges::min(category.sigmas) > 0),
          "\"sigmas\" needs a positive number for each of the {} keypoints", category.types.size());
  for (const Json& limb : items(json, "skeleton")) {
    require(limb.is_array() && limb.size() == 2, "\"skeleton\" is not a list of pairs");
    for (const Json& end : limb) category.skeleton.push_back(number(end, "skeleton"));
  }
  // COCO counts the types from 1, and some tools from 0.
  if (std::ranges::count(category.skeleton, 0) == 0) {
    for (double& end : category.skeleton) end -= 1;
  }
  return {member(json, "name") != nullptr ? text(json["name"], "name") : spelling(category.id), category};
}

struct AnnotationEntry {
  std::string image;
  std::optional<std::string> category;
  size_t types;  // 0 if it has no list of keypoints.
  Instance instance;
};

Points read_points(const Json& triples) {
  require(triples.size() % 3 == 0, "\"keypoints\" has {} values, which are not triples of x, y and v",
          triples.size());
  Points points(triples.size() / 3);
  for (size_t k = 0; k < points.size(); ++k) {
    if (number(triples[3 * k + 2], "keypoints") > 0)
      points[k] = {number(triples[3 * k], "keypoints"), number(triples[3 * k + 1], "keypoints")};
  }
  return extent_of(points) ? points : Points();
}

std::optional<data::Box> read_box(const Json& values) {
  if (values.empty()) return std::nullopt;
  require(values.size() == 4, "\"bbox\" has {} values, and not x, y, width and height", values.size());
  const data::Box box{number(values[0], "bbox"), number(values[1], "bbox"), number(values[2], "bbox"),
                      number(values[3], "bbox")};
  require(box.width >= 0 && box.height >= 0, "\"bbox\" has a negative width or height");
  // Tools that label points alone write zeros.
  return box.width > 0 || box.height > 0 ? std::optional(box) : std::nullopt;
}

AnnotationEntry read_annotation(const Json& json) {
  const Json& triples = items(json, "keypoints");
  AnnotationEntry entry{.image = spelling(id_of(json, "image_id")),
                        .types = triples.size() / 3,
                        .instance = {read_points(triples), read_box(items(json, "bbox"))}};
  if (member(json, "category_id") != nullptr) entry.category = spelling(id_of(json, "category_id"));
  const double area = member(json, "area") != nullptr ? number(json["area"], "area", 1e18) : 0;
  if (area > 0) entry.instance.stated_area = area;
  if (const Json* crowd = member(json, "iscrowd"))
    entry.instance.is_crowd = crowd->is_boolean() ? crowd->get<bool>() : number(*crowd, "iscrowd") != 0;
  return entry;
}

// Takes each entry as soon as it is parsed. As a whole tree, COCO's training file would fill gigabytes.
struct Entries {
  std::vector<AnnotatedImage> images;
  std::vector<CategoryEntry> categories;
  std::vector<AnnotationEntry> annotations;

  explicit Entries(std::string_view file) {
    const auto take = [this](int depth, Json::parse_event_t event, const Json& json) {
      return keeps(depth, event, json);
    };
    try {
      const Json rest = Json::parse(file, take);
      require(rest.is_object() && rest.contains("images"),
              "not a COCO file, which is an object with \"images\", \"annotations\" and \"categories\"");
      for (const char* key : {"images", "annotations", "categories"})
        require(items(rest, key).empty(), "\"{}\" is not a list of objects", key);
    } catch (const Json::exception& error) {
      const std::string_view reason = error.what();
      fail("not valid JSON:{}", data::excerpt(reason.substr(reason.find(']') + 1)));
    }
  }

 private:
  bool keeps(int depth, Json::parse_event_t event, const Json& json) {
    require(depth < 64, "nested too deeply for a COCO file");
    if (event == Json::parse_event_t::key && depth == 1) section_ = json.get<std::string>();
    if (event != Json::parse_event_t::object_end || depth != 2) return true;
    if (section_ == "images") add(images, read_image, json);
    if (section_ == "categories") add(categories, read_category, json);
    if (section_ == "annotations") add(annotations, read_annotation, json);
    return false;
  }

  template <class Entry>
  void add(std::vector<Entry>& entries, Entry (*read)(const Json&), const Json& json) const {
    try {
      entries.push_back(read(json));
    } catch (const Error& error) {
      fail("{}[{}]: {}", section_, entries.size(), error.what());
    }
  }

  std::string section_;
};

struct Choice {
  Category category;
  std::set<std::string> ids;  // Empty for all.
};

Choice choose(const Entries& entries, const std::string& wanted) {
  std::vector<const CategoryEntry*> chosen;
  for (const CategoryEntry& entry : entries.categories) {
    const bool is_wanted = entry.name == wanted || spelling(entry.category.id) == wanted;
    if (wanted.empty() ? !entry.category.types.empty() : is_wanted) chosen.push_back(&entry);
  }
  require(wanted.empty() || !chosen.empty(), "there is no category '{}', which --category asks for", wanted);

  Choice choice;
  if (!entries.categories.empty())
    choice.category = (chosen.empty() ? entries.categories[0] : *chosen[0]).category;
  for (const CategoryEntry* entry : chosen) {
    require(entry->category.types == choice.category.types,
            "the categories '{}' and '{}' have different keypoints; pick one with --category",
            data::excerpt(chosen[0]->name), data::excerpt(entry->name));
    choice.ids.insert(spelling(entry->category.id));
  }
  return choice;
}

}  // namespace

Annotations parse_coco(std::string_view text, const std::string& category, const std::string& origin) {
  Entries entries(text);
  const Choice choice = choose(entries, category);
  Annotations result{choice.category, std::move(entries.images)};
  require(!result.images.empty(), "it lists no images");
  std::ranges::sort(result.images, {}, &AnnotatedImage::id);
  std::map<std::string, AnnotatedImage*> by_id;
  for (AnnotatedImage& image : result.images) {
    const std::string id = spelling(image.id);
    require(by_id.emplace(id, &image).second, "two images have the id {}", data::excerpt(id));
  }

  std::vector<std::string>& types = result.category.types;
  int64_t of_other_categories = 0;
  int64_t without_image = 0;
  for (size_t i = 0; i < entries.annotations.size(); ++i) {
    AnnotationEntry& entry = entries.annotations[i];
    const auto image = by_id.find(entry.image);
    if (entry.category && !choice.ids.empty() && !choice.ids.contains(*entry.category)) {
      ++of_other_categories;
    } else if (image == by_id.end()) {
      ++without_image;
    } else {
      if (types.empty()) types = data::numbered_classes(static_cast<int>(entry.types));
      require(entry.types == 0 || entry.types == types.size(),
              "annotations[{}] has {} keypoints, and its category has {}", i, entry.types, types.size());
      image->second->instances.push_back(std::move(entry.instance));
    }
  }
  if (of_other_categories > 0)
    data::warn_on_first_rank("{}: left out {} annotation(s) of other categories", origin,
                             of_other_categories);
  if (without_image > 0)
    data::warn_on_first_rank("{}: left out {} annotation(s) of images that it does not list", origin,
                             without_image);
  return result;
}

}  // namespace kiln::keypoints
